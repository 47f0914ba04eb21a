import os
from collections.abc import Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from scipy import sparse

from jaxlearn.linalg import product
from jaxlearn.results.archive import write_result
from jaxlearn.results.base import Result, Trace
from jaxlearn.tables import Names, as_numbers, check_finite, check_matrix_shape, read_matrix, read_offset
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
        """The labels that `path` encoded, sorted, or None. With one output, z > 0 predicts the second."""
        return None if self.labels is None else np.array(self.labels)

    @property
    def _outputs(self) -> int | None:
        return self.coef.shape[-1] if self.coef.ndim > np.ndim(self.lam) + 1 else None

    @property
    def _n_features(self) -> int:
        return self.coef.shape[np.ndim(self.lam)]

    def _by_output(self, names: Sequence[str]) -> list[str]:
        if not self._outputs:
            return list(names)
        return [f"{name}[{output}]" for name in names for output in self.labels or range(self._outputs)]

    def _names(self) -> list[str]:
        """One for each coefficient, in the order of `coef.ravel()`."""
        return self._by_output(self.feature_names or [f"x{j}" for j in range(self._n_features)])

    def _label_rule(self) -> list[str]:
        if not self.labels:
            return []
        if self._outputs:
            return [f"  the largest z predicts one of {', '.join(map(repr, self.labels))}"]
        return [f"  z > 0 predicts {self.labels[1]!r}, otherwise {self.labels[0]!r}"]

    def predict(self, X: Any, offset: Any = None) -> Array:
        """z = X w + b + offset, of shape (rows,) or with K outputs (rows, K). A `Path` puts its own axes first.

        A DataFrame's columns are matched by name. A result from `path` computes in NumPy, except under `jit`.
        """
        if is_traced(X):
            check_matrix_shape(X.shape)
        else:
            X, names = read_matrix(X, self.feature_names)
            check_finite(X, "X", names)
        if X.shape[1] != self._n_features:
            raise ValueError(f"X has {X.shape[1]} features, but the fit has {self._n_features}")
        if not is_traced(offset):
            offset = as_numbers(0.0 if offset is None else offset, "offset")
            check_finite(offset, "offset")
        return self._predictions(X, read_offset(offset, X.shape[0], self._outputs))

    def _predictions(self, X: Any, offset: Any) -> Array:
        coef, intercept = self.coef.mT if self._outputs else self.coef, self.intercept
        if sparse.issparse(X) and is_traced((coef, offset)):
            raise ValueError("a sparse X cannot be multiplied under jit; predict outside it, or pass X.toarray()")
        if sparse.issparse(X) or not (isinstance(coef, jax.Array) or is_traced((X, offset))):
            z = (np.asarray(coef).reshape(-1, X.shape[1]) @ X.T).reshape(*coef.shape[:-1], X.shape[0])
            z = z + np.asarray(intercept)[..., None]
        else:
            dtype = jnp.result_type(coef, X)
            z = product(jnp.asarray(coef, dtype), jnp.asarray(X, dtype), 1) + jnp.asarray(intercept, dtype)[..., None]
        z = z.mT if self._outputs else z
        return z + offset.astype(z.dtype)

    def save(self, file: str | os.PathLike[str]) -> None:
        """Write one `.npz` file under exactly this name, for `jaxlearn.load`. A failure leaves an old file whole."""
        write_result(self, file)


class Fit(LinearResult):
    """One fitted linear model, from `solve` or `path[i]`.

    Attributes:
        coef, intercept, lam: w, b and lambda. Inactive coefficients are exactly 0. With K outputs, w is (p, K).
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
        coef, names = np.ravel(self.coef), self._names()
        active = np.flatnonzero(coef)
        shown = np.sort(active[np.argsort(-np.abs(coef[active]))[:SHOWN_COEFFICIENTS]])
        largest = f", the {len(shown)} largest shown" if len(shown) < len(active) else ""
        lines.append(f"  lam {float(self.lam):.4g}, {len(active)} of {len(coef)} coefficients not zero{largest}")
        lines += self._label_rule()
        intercepts = zip(self._by_output(["intercept"]), np.ravel(self.intercept), strict=True)
        rows = [*intercepts, *((names[j], coef[j]) for j in shown)]
        width = max(len(name) for name, _ in rows)
        return lines + [f"    {name:<{width}} {value:>12.5g}" for name, value in rows]
