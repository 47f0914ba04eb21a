"""A neural network whose first layer drops the useless inputs."""

import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np

import jaxlearn as jl
from experiments.outcome import Outcome
from jaxlearn.penalties import L2, GroupLasso

LAMS = np.array([0.0005, 0.002, 0.005, 0.01, 0.02, 0.03])


def network(layers, x):
    return jnp.tanh(x @ layers["first"] + layers["bias"]) @ layers["second"]


def run(small: bool = False) -> Outcome:
    rng, (inputs, hidden) = np.random.default_rng(0), (8, 6) if small else (20, 10)
    tables = [rng.uniform(-2, 2, (n, inputs)) for n in (600, 3000)]
    training, test = [
        (X, np.tanh(2 * X[:, 0] + 1) - np.tanh(X[:, 1] - X[:, 2]) + 0.2 * rng.standard_normal(len(X))) for X in tables
    ]
    start = {"first": 0.3 * rng.standard_normal((inputs, hidden)), "second": 0.3 * rng.standard_normal(hidden)}
    # Without the L2 term, the second layer would grow to let the first escape its penalty.
    penalty = GroupLasso(weights=1.0).on(lambda m: m.params["first"]) + L2().on(lambda m: m.params["second"])
    model = jl.Model(network, start | {"bias": np.zeros(hidden)})
    path = jl.path(jl.Objective(jl.losses.Squared(), penalty, model=model), *training, LAMS)
    errors = {
        name: np.mean((path.predict(X) - y) ** 2, axis=1) for name, (X, y) in (("training", training), ("test", test))
    }
    layers, shown = path.model.params["first"], len(LAMS) - 1
    used = [np.flatnonzero(layer.any(axis=1)) + 1 for layer in layers]

    figure, (dense, thin, curve) = plt.subplots(1, 3, figsize=(12, 4.2), width_ratios=[2, 2, 3])
    colors, top = plt.colormaps["viridis"].with_extremes(bad="white"), np.abs(layers[[0, shown]]).max()
    for ax, letter, index in (dense, "a", 0), (thin, "b", shown):
        sizes = np.ma.masked_equal(np.abs(layers[index]), 0)
        mesh = ax.pcolormesh(
            np.arange(hidden) + 1,
            np.arange(inputs) + 1,
            sizes,
            cmap=colors,
            vmin=0,
            vmax=top,
            edgecolors="0.9",
            linewidth=0.4,
        )
        ax.set(title=f"({letter}) First layer, penalty {LAMS[index]:g}", xlabel="hidden unit", ylabel="input")
        ax.set(yticks=[1, 2, 3, *range(5, inputs + 1, 5)], ylim=(inputs + 0.5, 0.5))
    figure.colorbar(mesh, ax=thin, label="size of a weight; white is exactly 0")
    curve.plot(
        [f"{s:g}\n{len(features)}" for s, features in zip(LAMS, used, strict=True)],
        np.transpose(list(errors.values())),
        marker="o",
        label=list(errors),
    )
    curve.axhline(0.04, color="0.3", linestyle="--", linewidth=1, label="noise")
    curve.set(
        title="(c) Only inputs 1 to 3 matter",
        xlabel="penalty, and the inputs in use",
        ylabel="mean squared error",
        ylim=(0, None),
    )
    curve.legend()

    finding = (
        f"With a group penalty of {LAMS[shown]:g} the network keeps the inputs {used[shown].tolist()} of "
        f"{inputs}, where 1, 2 and 3 matter. Its test error is {errors['test'][shown]:.3f}, against "
        f"{errors['test'][0]:.3f} at {LAMS[0]:g}. {path.message}."
    )
    return Outcome(finding, errors | {"lams": LAMS, "used": used, "converged": path.converged}, figure)
