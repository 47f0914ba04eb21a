"""What `Fit` and `Path` share: their fields, predictions and statistics."""

import copy
import dataclasses
import math
import os
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Self, cast

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import scipy

from jaxlearn import migrations
from jaxlearn.alignment import check_indexes
from jaxlearn.annotations import ArrayLike, Label, LabelsLike, TableLike
from jaxlearn.inputs import read_finite_array, read_finite_table
from jaxlearn.kernels import Kernel, Precomputed
from jaxlearn.losses.links import PROBABILITIES, SCORES, response
from jaxlearn.numerics import watch
from jaxlearn.numerics.arrays import Numbers
from jaxlearn.numerics.linalg import product
from jaxlearn.numerics.tracing import if_concrete, namespace
from jaxlearn.numerics.trees import replace
from jaxlearn.operators import SparseMatrix, matrix_free
from jaxlearn.results import survival
from jaxlearn.results.archive import contents_of, write_file
from jaxlearn.results.base import Result
from jaxlearn.results.basis import Basis
from jaxlearn.results.compact import CompactCoef, aligned, expanded
from jaxlearn.results.fitted_model import FittedModel, Scaling, entries_of
from jaxlearn.results.statistics import Statistics
from jaxlearn.results.survival import BaselineHazard
from jaxlearn.tables import Names, is_sparse, read_offset, require_offset

KINDS = "link", "response", "label"


class NoCoefficientsError(AttributeError, ValueError):
    """A fit of a model has no `coef`. It is an AttributeError too, so that `hasattr` can ask."""


class _Coefficients:
    """Guards the field `coef`, whose value stays in the instance's dict, where pytrees and pickles find it.

    A wide path has a `CompactCoef` there, until its `coef` is first read.
    """

    def __get__(self, result: "LinearResult | None", owner: type) -> object:
        if result is None:
            return self
        if vars(result).get("fitted_model") is not None:
            raise NoCoefficientsError("a fit of a model= has no coef; its parameters are the leaves of its `model`")
        return result._coef

    def __set__(self, result: "LinearResult", coef: np.ndarray | None) -> None:
        vars(result)["coef"] = coef


class LinearResult(Result):
    coef: np.ndarray  # None with a kernel. The type leaves that out, or every use would need a check.
    intercept: np.ndarray
    lam: np.ndarray
    dual_coef: np.ndarray | None = None
    bounded_support: np.ndarray | None = None
    margin: np.ndarray | None = None
    basis: Basis | None = None
    row_coef: np.ndarray | None = None  # the coefficients of the basis, if they differ from `dual_coef`
    loss_parameters: dict[str, np.ndarray] | None = eqx.field(default=None, kw_only=True)
    fitted_model: FittedModel | None = eqx.field(default=None, kw_only=True)
    # Static, because text cannot pass through jit.
    labels: tuple[Label, ...] | None = eqx.field(static=True, default=None)
    feature_names: Names = eqx.field(static=True, default=None)
    has_offset: bool = eqx.field(static=True, default=False, kw_only=True)
    link: str | None = eqx.field(static=True, default=None, kw_only=True)
    # Not an argument, so that `dataclasses.replace` does not give other coefficients these statistics.
    _statistics: Statistics = eqx.field(default_factory=Statistics, init=False, repr=False)

    _Path: ClassVar[type["LinearResult"]]  # set by path.py, since `Path` derives from this class

    @classmethod
    def _of(cls, _statistics: Statistics | None = None, fitted_model: FittedModel | None = None, **fields: Any) -> Self:
        # The coefficients and the model come last, since the constructor reads `coef`.
        coef = fields["coef"] if cls is cls._Path else expanded(fields["coef"])  # only a path stays compact
        fields["coef"] = None
        return replace(cls(**fields), coef=coef, _statistics=_statistics or Statistics(), fitted_model=fitted_model)

    @property
    def classes(self) -> np.ndarray | None:
        """The labels of the classes, or None. With one output, z > 0 predicts the second."""
        return None if self.labels is None else np.array(self.labels)

    @property
    def support(self) -> np.ndarray | None:
        """Which rows have a `dual_coef` that is not zero, or None if the loss is smooth."""
        return None if self.bounded_support is None or self.dual_coef is None else abs(self.dual_coef) > 0

    @property
    def free_support(self) -> np.ndarray | None:
        """Which support vectors have a `dual_coef` strictly inside its bounds, and so lie on the margin."""
        support = self.support
        return None if support is None or self.bounded_support is None else support & ~self.bounded_support

    @property
    def kernel(self) -> Kernel | None:
        """The kernel that `predict` uses."""
        return None if self.basis is None else self.basis.kernel

    @property
    def model(self) -> Any:
        """The fitted `model`, or None. In a `Path` its arrays start with the lambdas' axis.

        It leaves out the intercept, and under `standardize=True` takes rows that `scaling` has been applied to.
        """
        return None if self.fitted_model is None else self.fitted_model.model

    @property
    def scaling(self) -> Scaling | None:
        """For a model under `standardize=True`, the `mean` and `scale` of the training rows' columns."""
        return None if self.fitted_model is None else self.fitted_model.scaling

    @property
    def group_norms(self) -> dict[str, np.ndarray]:
        """For a model, the norm of each group that the penalty can set to zero, by a name such as "W[3]".

        A penalty that zeroes nothing has a group for each leaf that it is on.
        """
        if self.fitted_model is None:
            raise ValueError("group_norms is for a fit of a model=; this one has coef or dual_coef")
        return self.fitted_model.group_norms(np.ndim(self.lam))

    @property
    def _coef(self) -> np.ndarray | None:
        """`coef`, or None for a model."""
        coef = expanded(vars(self)["coef"])
        if isinstance(coef, np.ndarray):  # a tracer must not outlive its trace
            vars(self)["coef"] = coef
        return coef

    @property
    def _compact(self) -> CompactCoef | None:
        """The coefficients of a wide path. Read them here where possible, since `coef` expands them."""
        return coef if isinstance(coef := vars(self)["coef"], CompactCoef) else None

    @property
    def _weights(self) -> np.ndarray:
        """What `predict` multiplies by."""
        return next(array for array in (self.coef, self.row_coef, self.dual_coef) if array is not None)

    @property
    def _outputs(self) -> int | None:
        return self.intercept.shape[-1] if np.ndim(self.intercept) > np.ndim(self.lam) else None

    @property
    def _n_features(self) -> int:
        if self.fitted_model is not None:
            return self.fitted_model.n_features
        if self._compact is not None:
            return self._compact.width
        rows = None if self.basis is None else self.basis.rows
        return self._weights.shape[np.ndim(self.lam)] if rows is None else rows.shape[-1]

    def _n_nonzero(self) -> np.ndarray:
        """The number of nonzero coefficients in each fit, or with a kernel of nonzero dual coefficients."""
        if self.fitted_model is not None:
            return self.fitted_model.n_nonzero(np.shape(self.lam))
        coef = self._compact.values if self._compact else self.dual_coef if self.coef is None else self.coef
        fits = np.reshape(np.asarray(coef), (np.size(self.lam), -1))
        # Count fit by fit, since counting along an axis allocates a mask of the whole path.
        return np.array([np.count_nonzero(fit) for fit in fits]).reshape(np.shape(self.lam))[()]

    def _map_fits(self, fn: Callable[..., Numbers], *others: Self) -> Self:
        """Apply fn to every array that has an entry for each fit."""
        results = [replace(result, basis=None) for result in (self, *others)]
        if others:
            coefs = aligned([vars(result)["coef"] for result in results])
            results = [replace(result, coef=coef) for result, coef in zip(results, coefs, strict=True)]
        return replace(jax.tree.map(fn, *results), basis=self.basis)

    def _as_path(self) -> "LinearResult":
        """A `Path` with all its fits along one axis, in NumPy and without statistics."""

        def flattened(array: np.ndarray) -> np.ndarray:
            array = np.reshape(np.asarray(array), (np.size(self.lam), *np.shape(array)[np.ndim(self.lam) :]))
            return array.astype(float, copy=False) if array.dtype.kind == "f" else array

        fields = {field.name: vars(self)[field.name] for field in dataclasses.fields(self._Path)}
        return self._Path._of(**fields)._map_fits(flattened)

    def _by_output(self, names: Sequence[str]) -> list[str]:
        if not self._outputs:
            return list(names)
        return [f"{name}[{output!s}]" for name in names for output in self.labels or range(self._outputs)]

    def _names(self) -> list[str]:
        """One for each coefficient, in the order of `coef.ravel()`."""
        return self._by_output(self.feature_names or [f"x{j}" for j in range(self._n_features)])

    def _parameter_columns(self) -> dict[str, np.ndarray]:
        """Each number that the loss has fitted, for every fit."""
        parameters = (self.loss_parameters or {}).items()
        return dict(entry for name, values in parameters for entry in entries_of(name, values, np.ndim(self.lam)))

    def _label_rule(self) -> list[str]:
        if not self.labels:
            return []
        if "thresholds" in (self.loss_parameters or ()):
            return [f"  the thresholds cut z into {' < '.join(map(repr, self.labels))}"]
        if self._outputs:
            return [f"  the largest z predicts one of {', '.join(map(repr, self.labels))}"]
        return [f"  z > 0 predicts {self.labels[1]!r}, otherwise {self.labels[0]!r}"]

    def predict(self, X: TableLike, offset: ArrayLike | None = None, *, kind: str = "link") -> np.ndarray:
        """z = X w + b + offset, of shape (rows,) or with K outputs (rows, K). A `Path` puts its own axes first.

        With a kernel, X w is the sum of dual_coef_i * k(x_i, x), and with a model it is model(x). A frame's columns
        are matched by name, and any others are ignored.
        NumPy coefficients give NumPy, except under `jit`. A fit with an offset needs
        one here too, and `offset=0` says that none is meant.

        Args:
            kind: "link" gives z. "response" gives the mean; for two classes the second one's probability, and for more
                each one's; for `Cox` the relative hazard. "label" gives the most likely class.
        """
        if kind not in KINDS:
            raise ValueError(f"kind must be one of {KINDS}, but got {kind!r}")
        check_indexes(X=X, offset=offset)
        require_offset(offset, self.has_offset)
        X, _ = read_finite_table(X, "X", self.feature_names)
        if isinstance(X, matrix_free.Operator) and self._coef is None:
            raise ValueError("a kernel or a model needs the rows of X, which an Operator does not give")
        watch.refresh(self.kernel, self.model)
        if X.shape[1] != self._n_features:
            hint = "; it must hold the kernel with every training row" * isinstance(self.kernel, Precomputed)
            raise ValueError(f"X has {X.shape[1]} features, but the fit has {self._n_features}{hint}")
        offset = read_finite_array(0.0 if offset is None else offset, "offset")
        z = self._predictions(X, read_offset(offset, X.shape[0], self._outputs))
        return z if kind == "link" else self._response(z) if kind == "response" else self._label(z)

    def _response(self, z: np.ndarray) -> np.ndarray:
        thresholds = (self.loss_parameters or {})["thresholds"][..., None, :] if self.link == "ordinal" else None
        return response(self.link, z, thresholds)

    def _label(self, z: np.ndarray) -> np.ndarray:
        if not (self.labels or self.link in (*PROBABILITIES, "softmax", "ordinal", SCORES)):
            raise ValueError("kind='label' needs a loss for classes, such as Logistic or Custom(margin=True)")
        if if_concrete(lambda z: np.isnan(z).any(), z, np.False_):
            raise ValueError(f"a fit without finite coefficients predicts no label: {self.message}")
        if self._outputs or self.link == "ordinal":
            codes, classes = (z if self._outputs else self._response(z)).argmax(axis=-1), self.classes
        else:  # a fit to proportions has no labels
            codes = 1 * (self._response(z) > 0.5 if self.link == "cloglog" else z > 0)
            classes = np.array(self.labels or (0, 1))
        if classes is None:
            return codes
        xp = namespace(codes)
        if xp is jnp and classes.dtype.kind not in "biuf":
            raise ValueError("text cannot pass through JAX; use kind='response' there, and index `classes` outside")
        return xp.asarray(classes)[codes]

    def _predictions(self, X: Any, offset: Numbers) -> np.ndarray:
        if self.fitted_model is None:
            z = self._linear_predictions(X, offset)
        else:
            X = X.toarray() if is_sparse(X) or isinstance(X, SparseMatrix) else X
            z = self.fitted_model.times(X, np.shape(self.lam), self._outputs) + self.intercept[..., None]
        z = z.mT if self._outputs else z
        return cast(np.ndarray, z + offset.astype(z.dtype))  # a JAX array under a trace, like the fields

    def _linear_predictions(self, X: Any, offset: Numbers) -> Numbers:
        """With the rows last, and without the offset."""
        if self._compact is None:
            weights: Numbers = self._weights
        elif isinstance(X, matrix_free.Operator | SparseMatrix):  # whose columns cannot be picked
            weights = self._compact.expanded()
        else:
            weights, X = self._compact.values, X[:, self._compact.features]
        coef, intercept = weights.mT if self._outputs else weights, self.intercept
        xp = namespace(coef, X, offset)
        if is_sparse(X) and xp is jnp:
            X = SparseMatrix.of_scipy(scipy.sparse.csc_array(X), X.shape)
        if self.basis is not None and self.basis.rows is not None:
            z = self.basis.times(coef, X) + intercept[..., None]
        elif isinstance(X, matrix_free.Operator):
            z = X._times(coef) + intercept[..., None]
        elif isinstance(X, SparseMatrix):
            z = jax.tree.map(jnp.asarray, X).astype(jnp.result_type(coef)).times(coef) + intercept[..., None]
        elif is_sparse(X) or (xp is np and not isinstance(coef, jax.Array)):
            fits = np.asarray(coef)
            if is_sparse(X) and X.nnz < X.shape[1]:  # SciPy would copy the coefficients of the empty columns too
                used = np.flatnonzero(np.diff(X.tocsc().indptr))
                fits, X = fits[..., used], X[:, used]
            z = (fits.reshape(math.prod(fits.shape[:-1]), X.shape[1]) @ X.T).reshape(*coef.shape[:-1], X.shape[0])
            z = z + np.asarray(intercept)[..., None]
        else:
            dtype = jnp.result_type(coef, X)
            z = product(jnp.asarray(coef, dtype), jnp.asarray(X, dtype), 1) + jnp.asarray(intercept, dtype)[..., None]
        return z

    def survival(
        self,
        X: TableLike,
        times: ArrayLike,
        *,
        strata: LabelsLike | Label | None = None,
        offset: ArrayLike | None = None,
    ) -> np.ndarray:
        """For `Cox`, exp(-H(t) exp(z)): each row's chance to outlast each of the times, of shape (rows, times).

        H is the cumulative baseline hazard, which stays level after the last event. A fit with strata needs each
        row's, or one for all; the default is the column "strata" of a frame.
        """
        baseline = self._baseline()
        return survival.probabilities(baseline, self.predict(X, offset), times, survival.strata_of(X, strata, baseline))

    def _baseline(self) -> BaselineHazard:
        found = self._read("hazard")
        return BaselineHazard(**{name: found[name] for name in BaselineHazard._fields})

    def _read(self, group: str) -> dict[str, Any]:
        return self._statistics.read(group, self)

    @property
    def df(self) -> np.ndarray:
        """The degrees of freedom, without the intercept. For the lasso they are the rank of the columns in use."""
        return self._read("freedom")["df"]

    @property
    def deviance(self) -> np.ndarray:
        """Twice the weighted sum of the loss. For a likelihood it is measured from a perfect fit."""
        return self._read("deviance")["deviance"]

    @property
    def null_deviance(self) -> np.ndarray:
        """The deviance of the model with the intercept and the offset alone."""
        return self._read("deviance")["null_deviance"]

    @property
    def deviance_explained(self) -> np.ndarray:
        """1 - deviance / null_deviance. NaN for a loss that is negative."""
        with np.errstate(all="ignore"):
            return np.where(self.deviance >= 0, 1 - self.deviance / self.null_deviance, np.nan)[()]

    @property
    def log_likelihood(self) -> np.ndarray:
        """A loss of your own counts as minus a log-likelihood. NaN for `Huber`, `EpsilonInsensitive` and hinges."""
        return self._read("deviance")["log_likelihood"]

    @property
    def aic(self) -> np.ndarray:
        """-2 log_likelihood + 2 k, where k adds the intercept, any dispersion and the loss's parameters to `df`."""
        return -2 * self.log_likelihood + 2 * (self.df + self._read("deviance")["n_unpenalized"])

    @property
    def bic(self) -> np.ndarray:
        """-2 log_likelihood + k log n, where n counts the rows that have a weight, or for `Cox` the events."""
        found = self._read("deviance")
        return -2 * self.log_likelihood + np.log(found["n_observations"]) * (self.df + found["n_unpenalized"])

    def without_data(self) -> Self:
        """The same result with its statistics computed, so that it need not keep the training data in memory."""
        return replace(self, _statistics=self._statistics.detached(self))

    def __getstate__(self) -> dict[str, object]:
        """A pickle holds neither the data nor the loss."""
        return vars(self.without_data())

    __setstate__ = migrations.restore

    def __copy__(self) -> Self:
        return replace(self)

    def __deepcopy__(self, memo: dict[int, object]) -> Self:
        """Unlike a pickle, a copy shares the training data, which are never modified."""
        return replace(self, **copy.deepcopy(vars(self), memo))

    def save(self, file: str | os.PathLike[str]) -> None:
        """Write one `.npz` file under exactly this name, for `jaxlearn.load`. A failure leaves an old file whole."""
        write_file(file, *contents_of(self))


# Set only now, or the dataclass would take it for the field's default.
LinearResult.coef = _Coefficients()  # type: ignore[assignment]
