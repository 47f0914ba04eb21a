import dataclasses
import math
import os
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from scipy import sparse

from jaxlearn.alignment import check_indexes
from jaxlearn.inputs import read_table
from jaxlearn.kernels import Kernel, Precomputed
from jaxlearn.notices import warn
from jaxlearn.numerics import watch
from jaxlearn.numerics.arrays import AnyArray
from jaxlearn.numerics.linalg import product
from jaxlearn.numerics.trees import is_traced
from jaxlearn.operators import SparseMatrix, matrix_free
from jaxlearn.plots.boundary import plot_boundary
from jaxlearn.results.archive import write_result
from jaxlearn.results.base import Result, Trace
from jaxlearn.results.basis import Basis
from jaxlearn.tables import Names, as_numbers, check_finite, read_matrix, read_offset, to_dense

if TYPE_CHECKING:
    from matplotlib.axes import Axes

SHOWN_COEFFICIENTS = 12


class LinearResult(Result):
    """What `Fit` and `Path` share."""

    coef: AnyArray
    intercept: AnyArray
    lam: AnyArray
    dual_coef: AnyArray = None
    bounded_support: AnyArray = None
    margin: AnyArray = None
    basis: Basis | None = None
    row_coef: AnyArray = None  # of the basis, where that is not `dual_coef`
    loss_parameters: dict[str, AnyArray] | None = eqx.field(default=None, kw_only=True)
    # Static, because text cannot pass through jit.
    labels: tuple[Any, ...] | None = eqx.field(static=True, default=None)
    feature_names: Names = eqx.field(static=True, default=None)
    has_offset: bool = eqx.field(static=True, default=False, kw_only=True)

    @property
    def classes(self) -> np.ndarray | None:
        """The labels that `path` encoded, or None. With one output, z > 0 predicts the second."""
        return None if self.labels is None else np.array(self.labels)

    @property
    def support(self) -> AnyArray:
        """Which rows have a `dual_coef` that is not zero, or None if the loss is smooth."""
        return None if self.bounded_support is None else abs(self.dual_coef) > 0

    @property
    def free_support(self) -> AnyArray:
        """Which of those are strictly inside their box, and so lie on the margin."""
        return None if self.bounded_support is None else self.support & ~self.bounded_support

    @property
    def kernel(self) -> Kernel | None:
        """The kernel that `predict` uses."""
        return None if self.basis is None else self.basis.kernel

    @property
    def _weights(self) -> AnyArray:
        """What `predict` multiplies by."""
        return next(array for array in (self.coef, self.row_coef, self.dual_coef) if array is not None)

    @property
    def _outputs(self) -> int | None:
        return self.intercept.shape[-1] if np.ndim(self.intercept) > np.ndim(self.lam) else None

    @property
    def _n_features(self) -> int:
        rows = None if self.basis is None else self.basis.rows
        return self._weights.shape[np.ndim(self.lam)] if rows is None else rows.shape[-1]

    def _n_nonzero(self) -> np.ndarray:
        """Of each fit's coefficients, or with a kernel of its dual ones."""
        coef = self.dual_coef if self.coef is None else self.coef
        fits = np.reshape(np.asarray(coef), (np.size(self.lam), -1))  # one by one, they need no mask as large as all
        return np.array([np.count_nonzero(fit) for fit in fits]).reshape(np.shape(self.lam))[()]

    def _map_fits(self, fn: Callable[..., AnyArray], *others: Self) -> Self:
        """Apply fn to every array that has an entry for each fit."""
        results = [dataclasses.replace(result, basis=None) for result in (self, *others)]
        return dataclasses.replace(jax.tree.map(fn, *results), basis=self.basis)

    def _by_output(self, names: Sequence[str]) -> list[str]:
        if not self._outputs:
            return list(names)
        return [f"{name}[{output}]" for name in names for output in self.labels or range(self._outputs)]

    def _names(self) -> list[str]:
        """One for each coefficient, in the order of `coef.ravel()`."""
        return self._by_output(self.feature_names or [f"x{j}" for j in range(self._n_features)])

    def _parameter_columns(self) -> dict[str, AnyArray]:
        """Each number that the loss has fitted, for every fit."""
        fits = np.ndim(self.lam)
        return {
            name + (str(list(index)) if index else ""): np.asarray(own)[(..., *index)][()]
            for name, own in (self.loss_parameters or {}).items()
            for index in np.ndindex(np.shape(own)[fits:])
        }

    def _label_rule(self) -> list[str]:
        if not self.labels:
            return []
        if "thresholds" in (self.loss_parameters or ()):
            return [f"  the thresholds cut z into {' < '.join(map(repr, self.labels))}"]
        if self._outputs:
            return [f"  the largest z predicts one of {', '.join(map(repr, self.labels))}"]
        return [f"  z > 0 predicts {self.labels[1]!r}, otherwise {self.labels[0]!r}"]

    def predict(self, X: Any, offset: Any = None) -> AnyArray:
        """z = X w + b + offset, of shape (rows,) or with K outputs (rows, K). A `Path` puts its own axes first.

        With a kernel, X w is the sum of dual_coef_i * k(x_i, x). A DataFrame's columns are matched by name.
        A result from `path` computes in NumPy, except under `jit`. A fit with an offset warns if it gets none here.
        """
        check_indexes(X=X, offset=offset)
        if self.has_offset and offset is None:
            message = "this model was fitted with an offset, and predict was given none. Pass the offset of these rows"
            warn(f"{message}, or offset=0 to predict without one.")
        X, names = read_table(X, self.feature_names)
        if isinstance(X, matrix_free.Operator) and self.basis is not None:
            raise ValueError("a kernel needs the rows of X, which an Operator does not give")
        watch.refresh(self.kernel)
        if not (is_traced(X) or isinstance(X, matrix_free.Operator)):
            check_finite(X, "X", names)
        if X.shape[1] != self._n_features:
            hint = "; it must hold the kernel with every training row" * isinstance(self.kernel, Precomputed)
            raise ValueError(f"X has {X.shape[1]} features, but the fit has {self._n_features}{hint}")
        if not is_traced(offset):
            offset = as_numbers(0.0 if offset is None else offset, "offset")
            check_finite(offset, "offset")
        return self._predictions(X, read_offset(offset, X.shape[0], self._outputs))

    def _predictions(self, X: Any, offset: Any) -> AnyArray:
        coef, intercept = self._weights.mT if self._outputs else self._weights, self.intercept
        if sparse.issparse(X) and is_traced((coef, offset)):
            X = SparseMatrix.of_scipy(sparse.csc_array(X), X.shape)
        if self.basis is not None and self.basis.rows is not None:
            z = self.basis.times(coef, X) + intercept[..., None]
        elif isinstance(X, matrix_free.Operator):
            z = X._times(coef) + intercept[..., None]
        elif isinstance(X, SparseMatrix):
            z = jax.tree.map(jnp.asarray, X).astype(jnp.result_type(coef)).times(coef) + intercept[..., None]
        elif sparse.issparse(X) or not (isinstance(coef, jax.Array) or is_traced((X, offset))):
            fits = np.asarray(coef)
            if sparse.issparse(X) and X.nnz < X.shape[1]:  # SciPy would copy the coefficients of the empty columns too
                used = np.flatnonzero(np.diff(X.tocsc().indptr))
                fits, X = fits[..., used], X[:, used]
            z = (fits.reshape(math.prod(fits.shape[:-1]), X.shape[1]) @ X.T).reshape(*coef.shape[:-1], X.shape[0])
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
    """One fitted model, from `solve` or `path[i]`.

    Attributes:
        coef, intercept, lam: w, b and lambda. Inactive coefficients are exactly 0. With K outputs, w is (p, K).
            With a kernel, `coef` is None.
        value: the objective P at the fit.
        gap: a proven upper bound on P - min P, or NaN where none is known that closes at the optimum.
        residual: the largest violation of the optimality conditions, relative to its size at zero.
        status, converged, message: how the run ended, as a `Status` code, a flag and words.
        n_iter: the iterations taken.
        classes, feature_names: the labels and the column names that `path` found, or None.
        has_offset: it was fitted with an offset, which `predict` then needs too.
        dual_coef: with a kernel or a kink in the loss, one number for each row, with w = sum_i dual_coef_i phi(x_i).
            For `Hinge` it is alpha * y, with alpha in [0, C].
        support, free_support, bounded_support: with a kink in the loss, masks of the rows: the support vectors, those
            strictly inside their box, and those at its end.
        margin: for `Hinge` and `HardMargin`, the width 2 / |w|.
        loss_parameters: those that the loss has fitted, by name, or None.
        trace: a `Trace`, or None.

    >>> import jaxlearn as jl
    >>> fit = jl.path(jl.Objective(jl.losses.Squared()), [[0.0], [1.0], [2.0]], [1.0, 3.0, 5.0], [0.0])[0]
    >>> fit.predict([[3.0]]).round(6)
    array([7.])
    """

    trace: Trace | None = None

    def plot_boundary(self, X: Any, y: Any, ax: "Axes | None" = None) -> "Axes":
        """Draw two classes on two features, with the boundary z = 0. Needs matplotlib.

        For a support vector machine, X and y must be the training data. The margins z = -1 and z = +1 are drawn too,
        and the free and the bounded support vectors are marked.
        """
        check_indexes(X=X, y=y)
        (X, names), y, classes = read_matrix(X, self.feature_names), np.ravel(y), self.labels or (-1, 1)
        if X.shape[1] != 2 or self._n_features != 2 or self._outputs or np.ndim(self.lam):
            raise ValueError("plot_boundary needs one fit, with two features and one output")
        if len(y) != X.shape[0] or not np.isin(y, classes).all():
            raise ValueError(f"y must have one of the labels {classes} for each of the {X.shape[0]} rows of X")
        if not np.isfinite(self.intercept):
            raise ValueError(f"this fit has no boundary: {self.message}")
        support = None if self.margin is None else (np.asarray(self.free_support), np.asarray(self.bounded_support))
        if support and len(support[0]) != len(y):
            raise ValueError(f"to mark the support vectors, X must be the {len(support[0])} training rows")
        return plot_boundary(self.predict, to_dense(X), y == classes[1], classes, names or self._names(), support, ax)

    def _summary(self) -> list[str]:
        lines = super()._summary()
        if np.ndim(self.status):
            return lines
        if self.support is not None:
            margin = "" if self.margin is None else f", margin {float(self.margin):.4g}"
            lines.append(
                f"  {self.support.sum()} of {self.support.size} rows are support vectors: "
                f"{self.free_support.sum()} free, {self.bounded_support.sum()} bounded{margin}"
            )
        if self.coef is None:
            intercept = ", ".join(f"{value:.5g}" for value in np.ravel(self.intercept))
            return [
                *lines,
                f"  lam {float(self.lam):.4g}, {self.kernel} kernel, intercept {intercept}",
                *self._label_rule(),
            ]
        coef, names = np.ravel(self.coef), self._names()
        active = np.flatnonzero(coef)
        shown = np.sort(active[np.argsort(-np.abs(coef[active]))[:SHOWN_COEFFICIENTS]])
        largest = f", the {len(shown)} largest shown" if len(shown) < len(active) else ""
        lines.append(f"  lam {float(self.lam):.4g}, {len(active)} of {len(coef)} coefficients not zero{largest}")
        lines += self._label_rule()
        intercepts = zip(self._by_output(["intercept"]), np.ravel(self.intercept), strict=True)
        rows = [*intercepts, *((names[j], coef[j]) for j in shown), *self._parameter_columns().items()]
        width = max(len(name) for name, _ in rows)
        return lines + [f"    {name:<{width}} {value:>12.5g}" for name, value in rows]
