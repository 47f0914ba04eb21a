"""Hundreds of per-feature penalties tuned by gradient, beside a grid search on one."""

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import optax

import jaxlearn as jl
from experiments.outcome import Outcome
from jaxlearn import losses, penalties


def run(small: bool = False) -> Outcome:
    rng, p = np.random.default_rng(0), 60 if small else 300
    coef = np.where(np.arange(p) < p // 15, rng.uniform(0.5, 1.5, p), 0)
    tables = [rng.standard_normal((n, p)) for n in (2 * p // 3, p, 3000)]
    training, validation, test = [(X, X @ coef + rng.standard_normal(len(X))) for X in tables]

    def error(fit, X, y):
        return jnp.mean((fit.predict(X) - y) ** 2, axis=-1)

    grid = jl.path(jl.Objective(losses.Squared(), penalties.L2()), *training, np.geomspace(100, 0.01, 41))
    best = grid[int(error(grid, *validation).argmin())]

    def validation_error(log_weights):
        fit = jl.solve(jl.Objective(losses.Squared(), penalties.L2(jnp.exp(log_weights))), *training, 1.0)
        return error(fit, *validation), fit

    optimizer = optax.adam(0.1)

    def step(carry, _):
        log_weights, state = carry
        (value, fit), grad = jax.value_and_grad(validation_error, has_aux=True)(log_weights)
        updates, state = optimizer.update(grad, state)
        return (optax.apply_updates(log_weights, updates), state), (value, error(fit, *test))

    start = jnp.full(p, np.log(best.lam))
    (tuned, _), (seen, unseen) = jax.lax.scan(step, (start, optimizer.init(start)), length=60)

    figure, (search, descent, weights) = plt.subplots(1, 3, figsize=(12, 3.8))
    search.semilogx(
        grid.lams, np.transpose([error(grid, *validation), error(grid, *test)]), label=["validation", "test"]
    )
    search.set(
        title="(a) A grid search on one penalty", xlabel=r"$\lambda$", ylabel="mean squared error", ylim=(0, None)
    )
    descent.plot(np.transpose([seen, unseen]))
    descent.set(title=f"(b) Adam on {p} penalties", xlabel="step", ylabel="mean squared error", ylim=search.get_ylim())
    for ax in search, descent:
        ax.axhline(1, color="0.3", linestyle="--", linewidth=1, label="noise")
    search.legend(loc="center right")
    weights.semilogy(np.abs(coef), np.exp(tuned), "o", color="0.2", markersize=3.5, alpha=0.6, markeredgewidth=0)
    weights.axhline(best.lam, color="C2", linewidth=1, label=r"the best single $\lambda$")
    weights.set(title="(c) What each feature got", xlabel="size of its true coefficient", ylabel="tuned penalty")
    weights.legend(loc="upper right")

    single, (useful, useless) = (
        float(error(best, *test)),
        (np.exp(np.median(tuned[rows])) for rows in (coef != 0, coef == 0)),
    )
    finding = (
        f"The best single lam has a test error of {single:.2f}. {p} penalties tuned in {len(seen)} steps have "
        f"{unseen[-1]:.2f}, where the noise alone gives 1. Their median is {useful:.2g} on the true features, and "
        f"{useless:.2g} on the rest."
    )
    return Outcome(
        finding, {"single": single, "validation": seen, "test": unseen, "useful": useful, "useless": useless}, figure
    )
