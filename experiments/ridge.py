"""Ridge's bias, variance and conditioning against lambda, by formula and by simulation."""

import jax
import matplotlib.pyplot as plt
import numpy as np

import jaxlearn as jl
from experiments.outcome import Outcome
from jaxlearn import losses, penalties, theory


def run(small: bool = False) -> Outcome:
    rng, draws = np.random.default_rng(0), 400 if small else 4000
    X, coef = rng.standard_normal((40, 20)) + 1.5 * rng.standard_normal((40, 1)), 0.25 * rng.standard_normal(20)
    risk = theory.RidgeRisk(X, coef, 1.0, np.geomspace(1e3, 1e-3, 121))

    ridge, ys = jl.Objective(losses.Squared(), penalties.L2()), X @ coef + rng.standard_normal((draws, 40))
    lams = risk.lams[::10]
    estimates = np.asarray(jax.vmap(lambda lam: jax.vmap(lambda y: jl.solve(ridge, X, y, lam).coef)(ys))(lams))
    bias, variance = ((estimates.mean(axis=1) - coef) ** 2).sum(axis=1), estimates.var(axis=1).sum(axis=1)

    figure, (errors, conditioning, freedom) = plt.subplots(1, 3, figsize=(12, 3.8), sharex=True, width_ratios=[3, 2, 2])
    risk.plot(errors).set_title(f"(a) Formula, and {draws:,} simulated data sets (dots)")
    for color, simulated in zip(("C0", "C1", "C2"), (bias, variance, bias + variance), strict=True):
        errors.plot(lams, simulated, "o", color=color, markersize=4.5)
    conditioning.loglog(risk.lams, risk.condition_number, color="0.2")
    conditioning.set(
        title="(b) Conditioning", xlabel=r"$\lambda$", ylabel=r"condition number of $X^\top X + n\lambda I$"
    )
    freedom.plot(risk.lams, risk.degrees_of_freedom, color="0.2")
    freedom.set(title="(c) Model size", xlabel=r"$\lambda$", ylabel="degrees of freedom", yticks=range(0, 21, 5))
    best = risk.expected_error.argmin()
    for ax in errors, conditioning, freedom:
        ax.axvline(risk.lams[best], color="0.6", linestyle=":", linewidth=1)

    mismatch = np.abs((bias + variance) / risk.expected_error[::10] - 1).max()
    finding = (
        f"At lam {risk.lams[best]:.2g} the expected error is {risk.expected_error[best]:.2f}, against "
        f"{risk.expected_error[-1]:.2f} with almost no penalty, and the condition number falls from "
        f"{risk.condition_number[-1]:.0f} to {risk.condition_number[best]:.0f}. Simulation agrees to {mismatch:.1%}."
    )
    numbers = risk.to_frame().to_dict("list") | {"simulated_bias": bias, "simulated_variance": variance}
    return Outcome(finding, numbers | {"mismatch": mismatch}, figure)
