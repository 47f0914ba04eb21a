"""Cross-validated paths for the lasso and for a loss of our own, on the diabetes data that scikit-learn ships.

python -m experiments.demo [FOLDER]
"""

import argparse
import time
from pathlib import Path

import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_diabetes

import jaxlearn as jl
from jaxlearn import losses, penalties


def upper_expectile(y, z):
    """Falling short costs nine times as much as overshooting."""
    return jnp.where(y > z, 0.9, 0.1) * (y - z) ** 2


OBJECTIVES = {
    "Lasso: the mean": jl.Objective(losses.Squared(), penalties.L1()),
    "Custom loss: the 0.9 expectile": jl.Objective(
        losses.Custom(upper_expectile, convex=True, lower_bound=0.0), penalties.L1()
    ),
}


def main(folder: Path) -> None:
    X, y = load_diabetes(return_X_y=True, as_frame=True, scaled=False)
    X = (X - X.mean()) / X.std()  # so that the curves share their units
    print(f"Diabetes progression (Efron, Hastie, Johnstone and Tibshirani): {len(X)} patients, {X.shape[1]} features")
    figure, axes = plt.subplots(2, 2, figsize=(11, 7), sharex="col", layout="constrained")
    for (title, objective), (above, below) in zip(OBJECTIVES.items(), axes.T, strict=True):
        began = time.perf_counter()
        cv = jl.cross_validate(objective, X, y, lam_min_ratio=1e-3)
        print(f"\n{title} ({time.perf_counter() - began:.1f} s, compilation included)\n{cv}\n{cv.best}")
        print(
            f"  The whole path is proven to be within {np.max(cv.path.gap / cv.path.value):.1e} of optimal, relatively."
        )
        print(f"  {np.mean(y < cv.best.predict(X)):.0%} of the patients lie below the chosen fit's prediction.")
        cv.path.plot(above).set(title=title, xlabel=None, ylabel="coefficient, per standard deviation")
        above.axvline(cv.lam_min, color="0.25", linestyle="--", linewidth=1.1)
        cv.plot(below)
    folder.mkdir(parents=True, exist_ok=True)
    figure.savefig(folder / "demo.png", dpi=120)
    print(f"\nSaved {folder / 'demo.png'}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, default=Path("output"))
    main(parser.parse_args().folder)
