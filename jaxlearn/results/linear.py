"""What `Fit` and `Path` share: their fields, predictions and statistics."""

import copy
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
from jaxlearn.losses.links import PROBABILITIES, SCORES, response
from jaxlearn.numerics import watch
from jaxlearn.numerics.arrays import AnyArray
from jaxlearn.numerics.linalg import product
from jaxlearn.numerics.trees import is_traced, replace
from jaxlearn.operators import SparseMatrix, matrix_free
from jaxlearn.results import survival
from jaxlearn.results.archive import contents_of, write_file
from jaxlearn.results.base import Result
from jaxlearn.results.basis import Basis
from jaxlearn.results.statistics import Statistics
from jaxlearn.tables import Names, as_numbers, check_finite, read_offset, require_offset

if TYPE_CHECKING:
    from jaxlearn.results.path import Path

KINDS = "link", "response", "label"


class LinearResult(Result):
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
    link: str | None = eqx.field(static=True, default=None, kw_only=True)
    _is_margin: bool = eqx.field(static=True, default=False, kw_only=True, repr=False)  # so y was -1 or +1
    # Not an argument, so that `dataclasses.replace` does not give other coefficients these statistics.
    _statistics: Statistics = eqx.field(default=Statistics(), init=False, repr=False)

    def __post_init__(self) -> None:
        self._statistics = Statistics()  # equinox flattens only what is set. The default serves older pickles.

    @classmethod
    def _of(cls, _statistics: Statistics, **fields: Any) -> Self:
        return replace(cls(**fields), _statistics=_statistics)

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
        """Which support vectors have a `dual_coef` strictly inside its bounds, and so lie on the margin."""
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
        """The number of nonzero coefficients in each fit, or with a kernel of nonzero dual coefficients."""
        coef = self.dual_coef if self.coef is None else self.coef
        fits = np.reshape(np.asarray(coef), (np.size(self.lam), -1))  # one by one, they need no mask as large as all
        return np.array([np.count_nonzero(fit) for fit in fits]).reshape(np.shape(self.lam))[()]

    def _map_fits(self, fn: Callable[..., AnyArray], *others: Self) -> Self:
        """Apply fn to every array that has an entry for each fit."""
        results = [dataclasses.replace(result, basis=None) for result in (self, *others)]
        return dataclasses.replace(jax.tree.map(fn, *results), basis=self.basis)

    def _as_path(self) -> "Path":
        """All its fits along one axis, in NumPy and without statistics."""
        from jaxlearn.results.path import Path  # which derives from this class

        def flattened(array: AnyArray) -> np.ndarray:
            array = np.reshape(np.asarray(array), (np.size(self.lam), *np.shape(array)[np.ndim(self.lam) :]))
            return array.astype(float, copy=False) if array.dtype.kind == "f" else array

        fields = {field.name: getattr(self, field.name) for field in dataclasses.fields(Path)}
        return Path._of(**fields)._map_fits(flattened)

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

    def predict(self, X: Any, offset: Any = None, *, kind: str = "link") -> AnyArray:
        """z = X w + b + offset, of shape (rows,) or with K outputs (rows, K). A `Path` puts its own axes first.

        With a kernel, X w is the sum of dual_coef_i * k(x_i, x). A frame's columns are matched by name, and any
        others are ignored. A result from `path` computes in NumPy, except under `jit`. A fit with an offset needs
        one here too, and `offset=0` says that none is meant.

        Args:
            kind: "link" gives z. "response" gives the mean; for two classes the second one's probability, and for more
                each one's; for `Cox` the relative hazard. "label" gives the most likely class.
        """
        if kind not in KINDS:
            raise ValueError(f"kind must be one of {KINDS}, but got {kind!r}")
        check_indexes(X=X, offset=offset)
        require_offset(offset, self.has_offset)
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
        z = self._predictions(X, read_offset(offset, X.shape[0], self._outputs))
        return z if kind == "link" else self._response(z) if kind == "response" else self._label(z)

    def _response(self, z: AnyArray) -> AnyArray:
        thresholds = (self.loss_parameters or {})["thresholds"][..., None, :] if self.link == "ordinal" else None
        return response(self.link, z, thresholds)

    def _label(self, z: AnyArray) -> AnyArray:
        if not (self.labels or self.link in (*PROBABILITIES, "softmax", "ordinal", SCORES)):
            raise ValueError("kind='label' needs a loss for classes, such as Logistic or Custom(margin=True)")
        if not is_traced(z) and np.isnan(z).any():
            raise ValueError(f"a fit without finite coefficients predicts no label: {self.message}")
        if self._outputs or self.link == "ordinal":
            codes, classes = (z if self._outputs else self._response(z)).argmax(axis=-1), self.classes
        else:  # proportions, and a fit from `solve`, have no labels
            codes = 1 * (self._response(z) > 0.5 if self.link == "cloglog" else z > 0)
            classes = np.array(self.labels or ((-1, 1) if self._is_margin else (0, 1)))
        if classes is None:
            return codes
        if is_traced(codes) and classes.dtype.kind not in "biuf":
            raise ValueError("text cannot pass through JAX; use kind='response' there, and index `classes` outside")
        return (jnp.asarray(classes) if is_traced(codes) else classes)[codes]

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

    def survival(self, X: Any, times: Any, *, strata: Any = None, offset: Any = None) -> AnyArray:
        """For `Cox`, exp(-H(t) exp(z)): each row's chance to outlast each of the times, of shape (rows, times).

        H is the cumulative baseline hazard, which stays level after the last event. A fit with strata needs each
        row's, or one for all; the default is the column "strata" of a frame.
        """
        baseline = self._read("hazard")
        return survival.probabilities(baseline, self.predict(X, offset), times, survival.strata_of(X, strata, baseline))

    def _read(self, group: str) -> dict[str, Any]:
        return self._statistics.read(group, self)

    @property
    def df(self) -> AnyArray:
        """The degrees of freedom, without the intercept. For the lasso they are the rank of the columns in use."""
        return self._read("freedom")["df"]

    @property
    def deviance(self) -> AnyArray:
        """Twice the weighted sum of the loss. For a likelihood it is measured from a perfect fit."""
        return self._read("deviance")["deviance"]

    @property
    def null_deviance(self) -> AnyArray:
        """The deviance of the model with the intercept and the offset alone."""
        return self._read("deviance")["null_deviance"]

    @property
    def deviance_explained(self) -> AnyArray:
        """1 - deviance / null_deviance. NaN for a loss that is negative."""
        with np.errstate(all="ignore"):
            return np.where(self.deviance >= 0, 1 - self.deviance / self.null_deviance, np.nan)[()]

    @property
    def log_likelihood(self) -> AnyArray:
        """A loss of your own counts as minus a log-likelihood. NaN for `Huber`, `EpsilonInsensitive` and hinges."""
        return self._read("deviance")["log_likelihood"]

    @property
    def aic(self) -> AnyArray:
        """-2 log_likelihood + 2 k, where k adds the intercept, any dispersion and the loss's parameters to `df`."""
        return -2 * self.log_likelihood + 2 * (self.df + self._read("deviance")["n_unpenalized"])

    @property
    def bic(self) -> AnyArray:
        """-2 log_likelihood + k log n, where n counts the rows that have a weight, or for `Cox` the events."""
        found = self._read("deviance")
        return -2 * self.log_likelihood + np.log(found["n_observations"]) * (self.df + found["n_unpenalized"])

    def without_data(self) -> Self:
        """The same result with its statistics computed, so that it need not keep the training data in memory."""
        return replace(self, _statistics=self._statistics.detached(self))

    def __getstate__(self) -> dict[str, Any]:
        """A pickle holds neither the data nor the loss."""
        return vars(self.without_data())

    def __copy__(self) -> Self:
        return replace(self)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        """Unlike a pickle it keeps the data, which nothing writes to."""
        return replace(self, **copy.deepcopy(vars(self), memo))

    def save(self, file: str | os.PathLike[str]) -> None:
        """Write one `.npz` file under exactly this name, for `jaxlearn.load`. A failure leaves an old file whole."""
        write_file(file, *contents_of(self))
