"""The penalized and the constrained path coincide; strong duality, and a gap without convexity."""

import jax
import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_diabetes

import jaxlearn as jl
from experiments.outcome import Outcome
from jaxlearn import losses, penalties, theory


def run(small: bool = False) -> Outcome:
    X, y = load_diabetes(return_X_y=True)
    X, y, lasso = X / X.std(axis=0), y / y.std(), jl.Objective(losses.Squared(), penalties.L1())
    path = jl.path(lasso, X, y, n_lams=25 if small else 97, lam_min_ratio=1e-3, tol=1e-10)
    radii, chosen = np.abs(path.coef).sum(axis=1), slice(4, None, 8)
    within = jax.vmap(lambda radius: jl.solve(lasso, X, y, radius=radius, tol=1e-10))(radii[chosen])
    apart = max(np.abs(within.coef - path.coef[chosen]).max(), np.abs(within.lam - path.lams[chosen]).max())

    figure, (paths, *duals) = plt.subplots(1, 3, figsize=(12, 3.9))
    paths.plot(radii, path.coef, color="C0", linewidth=1)[0].set_label(r"penalized, at each $\lambda$")
    paths.plot(radii[chosen], within.coef, "o", color="C1", markersize=3.5)[0].set_label("constrained, at a radius")
    paths.set(title="(a) The lasso on the diabetes data", xlabel=r"$\|w\|_1$", ylabel="coefficient")
    paths.legend()

    def quartic(x, c):
        return x**4 + c * x**2 - x

    def limit(x):
        return x + 0.25

    mus, gaps = np.linspace(0, 4, 65), {}
    cases = {"convex": (2.0, "(b) Convex: $x^4 + 2x^2 - x$"), "two_wells": (-2.0, "(c) Two wells: $x^4 - 2x^2 - x$")}
    for ax, (name, (c, title)) in zip(duals, cases.items(), strict=True):
        minimum = jl.minimize(quartic, -2.0, args=c, ineq=limit, tol=1e-9)
        lagrangian = theory.Lagrangian(quartic, args=c, ineq=limit)
        q = jax.vmap(lambda mu, relaxed=lagrangian: relaxed.dual(theory.Multipliers(ineq=mu), 0.0))(mus)
        gaps[name] = {"minimum": minimum.value, "multipliers": mus, "dual": q, "gap": minimum.value - q.max()}
        ax.axhline(minimum.value, color="C1", label=r"the minimum over $x \leq {-}1/4$")
        ax.plot(mus, q, label=r"the dual function $q(\mu)$")
        ax.plot(
            [mus[q.argmax()]] * 2,
            [q.max(), minimum.value],
            ":o",
            color="0.2",
            markersize=4,
            label=f"gap {abs(gaps[name]['gap']):.3f}",
        )
        ax.set(title=title, xlabel=r"multiplier $\mu$", ylabel="value")
        ax.legend(loc="lower center" if name == "convex" else "lower left")

    finding = (
        f"The two forms of the lasso agree to {apart:.0e}, multipliers included. The dual function stays below the "
        f"minimum: by {abs(gaps['convex']['gap']):.3f} at best on the convex problem, and "
        f"{gaps['two_wells']['gap']:.3f} with two wells."
    )
    return Outcome(finding, gaps | {"radii": radii, "coef": path.coef, "apart": apart}, figure)
