"""Training, held-out and Bayes risk over nested classes, beside nearest neighbours."""

import matplotlib.pyplot as plt
import numpy as np
from scipy.spatial.distance import cdist
from sklearn.neighbors import KNeighborsClassifier

import jaxlearn as jl
from experiments.outcome import Outcome
from jaxlearn import kernels, losses, penalties

# Each class is an even mixture of round Gaussians, so its density is known.
CENTRES = np.array([[[-1.0, 1.0], [1.0, -1.0], [2.5, 2.0]], [[-1.0, -1.0], [1.0, 1.0], [3.0, -0.5]]])
WIDTH = 0.7


def draw(n, rng):
    labels = rng.integers(2, size=n)
    return CENTRES[labels, rng.integers(3, size=n)] + WIDTH * rng.standard_normal((n, 2)), 2.0 * labels - 1


def log_odds(X):
    first, second = (np.exp(-cdist(X, centre, "sqeuclidean") / (2 * WIDTH**2)).sum(axis=1) for centre in CENTRES)
    return np.log(second / first)


def run(small: bool = False) -> Outcome:
    rng, kernel, zero_one = np.random.default_rng(0), kernels.RBF(0.5), losses.ZeroOne()
    (X, y), (new, truth) = draw(200, rng), draw(3000 if small else 30_000, rng)
    bayes, lams = float(zero_one(truth, log_odds(new)).mean()), np.geomspace(1, 1e-7, 8 if small else 43)
    figure, ((*surrogates, plane), (*errors, baseline)) = plt.subplots(2, 3, figsize=(12, 6.8))
    numbers = {"bayes": bayes}

    def draw_risks(ax, sizes, training, held_out, floor, **labels):
        ax.semilogx(sizes, training, label="training")
        ax.semilogx(sizes, held_out, label="held out")
        ax.axhline(floor, color="0.3", linestyle="--", linewidth=1, label="Bayes")
        ax.set(ylim=(0, 0.56 if floor == bayes else 1.2), **labels)

    # The penalized fit is also the best one in the ball that it reaches, and those balls are nested.
    best_z = {"hinge": np.sign(log_odds(new)), "logistic": log_odds(new)}
    for name, loss, above, below, letters in zip(
        best_z, (losses.Hinge(), losses.Logistic()), surrogates, errors, ("ad", "be"), strict=True
    ):
        path = jl.path(jl.Objective(loss, penalties.L2(), kernel=kernel), X, y, lams)
        norms = np.sqrt(np.sum(path.dual_coef @ kernel.matrix(X) * path.dual_coef, axis=1))
        pairs = (y, path.predict(X)), (truth, path.predict(new))
        right, wrong = ([score(*pair).mean(axis=1) for pair in pairs] for score in (loss, zero_one))
        radius = r"radius of the class, $\|w\|$"
        draw_risks(
            above,
            norms,
            *right,
            loss(truth, best_z[name]).mean(),
            title=f"({letters[0]}) The {name} loss",
            xlabel=radius,
            ylabel="mean loss",
        )
        draw_risks(
            below,
            norms,
            *wrong,
            bayes,
            title=f"({letters[1]}) Errors of the {name} fits",
            xlabel=radius,
            ylabel="0/1 risk",
        )
        numbers[name] = {
            "norms": norms,
            "training_loss": right[0],
            "held_out_loss": right[1],
            "training": wrong[0],
            "held_out": wrong[1],
        }

    ks = np.array([1, 9, 69] if small else [1, 3, 5, 7, 9, 13, 17, 23, 31, 45, 69, 101])
    models = [KNeighborsClassifier(k).fit(X, y) for k in ks]
    wrong = [[1 - model.score(*pair) for model in models] for pair in ((X, y), (new, truth))]
    draw_risks(
        baseline, len(y) / ks, *wrong, bayes, title="(f) Nearest neighbours", xlabel="$n / k$", ylabel="0/1 risk"
    )
    numbers["neighbours"] = {"k": ks, "training": wrong[0], "held_out": wrong[1]}
    errors[0].legend(loc="upper right")

    grid = np.stack(np.meshgrid(np.linspace(-3, 5, 150), np.linspace(-3.5, 4, 150)))
    plane.contour(
        *grid, log_odds(grid.reshape(2, -1).T).reshape(150, 150), [0], colors="0.3", linestyles="--", linewidths=1
    )
    for label, color, marker in (-1, "C2", "o"), (1, "C3", "^"):
        plane.scatter(*X[y == label].T, s=14, color=color, marker=marker, linewidths=0)
    plane.set(title="(c) The sample and the Bayes rule", xlabel="$x_1$", ylabel="$x_2$")

    finding = f"The Bayes risk is {bayes:.3f}. " + " ".join(
        f"With {name}, the held-out error is {min(found['held_out']):.3f} at best, and {found['held_out'][last]:.3f} "
        f"where the training error has fallen to {found['training'][last]:.3f}."
        for name, last in (("hinge", -1), ("logistic", -1), ("neighbours", 0))
        for found in [numbers[name]]
    )
    return Outcome(finding, numbers, figure)
