"""Concentric classes: an explicit feature map beside the Gaussian kernel."""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import make_circles

import jaxlearn as jl
from experiments.outcome import Outcome
from jaxlearn import kernels, losses, penalties


def lift(X):
    return np.c_[X, (X**2).sum(axis=1)]


def lifted_inner_product(x, z):
    return x @ z + (x @ x) * (z @ z)


def run(small: bool = False) -> Outcome:
    X, y = make_circles(60 if small else 200, noise=0.08, factor=0.45, random_state=0)
    new, truth = make_circles(5000, noise=0.08, factor=0.45, random_state=1)

    def fit(rows, kernel=None):
        svm = jl.Objective(losses.Hinge(), penalties.L2(), kernel=kernel)
        return jl.path(svm, rows, y, [1 / (10 * len(y))], tol=1e-10)[0]

    line, plane, same, gaussian = fit(X), fit(lift(X)), fit(X, lifted_inner_product), fit(X, kernels.RBF(1.0))
    z = {"linear": line.predict(new), "lifted": plane.predict(lift(new)), "gaussian": gaussian.predict(new)}
    errors = {name: np.mean((scores > 0) != truth) for name, scores in z.items()}
    apart = np.abs(same.predict(new) - z["lifted"]).max()

    figure = plt.figure(figsize=(12, 4.4))
    space, *flat = figure.add_subplot(131, projection="3d"), figure.add_subplot(132), figure.add_subplot(133)
    edges = np.stack(np.meshgrid([-1.2, 1.2], [-1.2, 1.2]))
    heights = -(np.tensordot(plane.coef[:2], edges, 1) + plane.intercept) / plane.coef[2]
    space.plot_surface(*edges, heights, color="0.5", alpha=0.25, edgecolor="0.3", linewidth=0.6)
    for label, color, marker in (0, "#2166ac", "o"), (1, "#d6604d", "^"):
        space.scatter(*lift(X)[y == label].T, s=12, color=color, marker=marker, linewidths=0, depthshade=False)
    space.set(title="(a) Lifted, a plane separates them", xlabel="$x_1$", ylabel="$x_2$", zlabel="$x_1^2 + x_2^2$")
    space.set(xticks=[-1, 0, 1], yticks=[-1, 0, 1], zticks=[0, 0.5, 1, 1.5])
    space.view_init(elev=10, azim=-120)
    space.zaxis.set_rotate_label(False)
    space.zaxis.label.set_rotation(90)
    space.set_box_aspect((1, 1, 1), zoom=0.8)
    for ax, panel, title in zip(
        flat, (same, gaussian), ("(b) That plane, seen from below", "(c) The Gaussian kernel"), strict=True
    ):
        panel.plot_boundary(X, y, ax).set(title=title, xlabel="$x_1$", ylabel="$x_2$", aspect="equal")
        ax.get_legend().remove()
    handles, labels = flat[0].get_legend_handles_labels()
    figure.legend(handles, [label.split(" (")[0] for label in labels], loc="outside lower center", ncols=6)

    finding = (
        f"A line misclassifies {errors['linear']:.1%} of new points, a plane on (x1, x2, x1^2 + x2^2) "
        f"{errors['lifted']:.1%}, and the Gaussian kernel {errors['gaussian']:.1%}. The kernel of that map gives the "
        f"plane's predictions to {apart:.0e}, without forming it."
    )
    return Outcome(finding, errors | {"apart": apart}, figure)
