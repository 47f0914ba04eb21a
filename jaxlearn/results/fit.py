from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from jaxlearn.linalg import contract
from jaxlearn.results.base import Result, Trace
from jaxlearn.tables import Names, as_numbers, check_finite, check_matrix_shape, one_per_row, read_matrix
from jaxlearn.trees import Array, is_traced

SHOWN_COEFFICIENTS = 12


class LinearResult(Result):
    """What `Fit` and `Path` share."""

    coef: Array
    intercept: Array
    lam: Array
    dual_coef: Array = None
    # Static, because text cannot pass through jit.
    labels: tuple[Any, ...] | None = eqx.field(static=True, default=None)
    feature_names: Names = eqx.field(static=True, default=None)

    @property
    def classes(self) -> np.ndarray | None:
        """The two labels that `path` encoded, sorted; z > 0 predicts the second. Otherwise None."""
        return None if self.labels is None else np.array(self.labels)

    def _names(self) -> tuple[str, ...]:
        return self.feature_names or tuple(f"x{j}" for j in range(self.coef.shape[-1]))

    def predict(self, X: Any, offset: Any = None) -> Array:
        """z = X w + b + offset, one value per row; a `Path` gives shape (lambdas, rows).

        A DataFrame's columns are matched by name. A result from `path` computes in NumPy, except under `jit`.
        """
        if is_traced(X):
            check_matrix_shape(X.shape)
        else:
            X, names = read_matrix(X, self.feature_names)
            check_finite(X, "X", names)
        if X.shape[1] != self.coef.shape[-1]:
            raise ValueError(f"X has {X.shape[1]} features, but the fit has {self.coef.shape[-1]}")
        if offset is None:
            offset = 0
        elif not is_traced(offset):
            offset = as_numbers(offset, "offset")
            check_finite(offset, "offset")
        offset = one_per_row(offset, len(X), "offset") if np.ndim(offset) else offset
        if not (isinstance(self.coef, jax.Array) or is_traced((X, offset))):
            return self.coef @ X.T + np.expand_dims(self.intercept, -1) + offset
        dtype = jnp.result_type(self.coef, X)
        product = contract(jnp.asarray(self.coef, dtype), jnp.asarray(X, dtype), self.coef.ndim - 1, 1)
        return product + jnp.asarray(self.intercept, dtype)[..., None] + offset


class Fit(LinearResult):
    """One fitted linear model, from `solve` or `path[i]`.

    Attributes:
        coef, intercept, lam: w, b and lambda. Inactive coefficients are exactly 0.
        value: the objective P at the fit.
        gap: a proven upper bound on P - min P, or NaN where none is known that closes at the optimum.
        residual: the largest violation of the optimality conditions, relative to its size at zero.
        status, converged, message: how the run ended, as a `Status` code, a flag and words.
        n_iter: the iterations taken.
        classes, feature_names: the labels and the column names that `path` found, or None.
        dual_coef: None, since these solvers work on the primal.
        trace: a `Trace`, or None.

    >>> import jaxlearn as jl
    >>> fit = jl.path(jl.Objective(jl.losses.Squared()), [[0.0], [1.0], [2.0]], [1.0, 3.0, 5.0], [0.0])[0]
    >>> fit.predict([[3.0]]).round(6)
    array([7.])
    """

    trace: Trace | None = None

    def _summary(self) -> list[str]:
        lines = super()._summary()
        if np.ndim(self.status):
            return lines
        coef, names = np.asarray(self.coef), self._names()
        active = np.flatnonzero(coef)
        shown = np.sort(active[np.argsort(-np.abs(coef[active]))[:SHOWN_COEFFICIENTS]])
        largest = f", the {len(shown)} largest shown" if len(shown) < len(active) else ""
        lines.append(f"  lam {float(self.lam):.4g}, {len(active)} of {len(coef)} coefficients not zero{largest}")
        if self.labels:
            lines.append(f"  z > 0 predicts {self.labels[1]!r}, otherwise {self.labels[0]!r}")
        rows = [("intercept", float(self.intercept)), *((names[j], coef[j]) for j in shown)]
        width = max(len(name) for name, _ in rows)
        return lines + [f"    {name:<{width}} {value:>12.5g}" for name, value in rows]
