"""The file format of saved results. docs/saving.md describes it."""

import json
import os
import pathlib
import reprlib
import shutil
import tempfile
from collections.abc import Callable, Mapping
from types import UnionType
from typing import Any

import numpy as np
import scipy
from jaxtyping import Array

from jaxlearn.frames import Column, EncodedNames
from jaxlearn.kernels.base import Constant, Kernel, Product, Standardized, Sum, as_kernel
from jaxlearn.kernels.nystrom import Nystrom
from jaxlearn.kernels.standard import RBF, Laplacian, Linear, Polynomial, Precomputed
from jaxlearn.losses.links import LINKS, SCORES
from jaxlearn.models import ModelLike
from jaxlearn.numerics.trees import PyTree
from jaxlearn.operators import SparseMatrix
from jaxlearn.results.base import Trace
from jaxlearn.results.basis import Basis
from jaxlearn.results.compact import CompactCoef
from jaxlearn.results.fitted_model import FittedModel
from jaxlearn.results.saved_models import model_contents, read_model
from jaxlearn.results.statistics import GROUPS, Statistics
from jaxlearn.status import Status
from jaxlearn.tables import Matrix, is_sparse

FORMAT, VERSION = "jaxlearn", 3
PLAIN_VERSION = 2  # for a result with no model and no compact coefficients, which earlier releases can read too
REQUIRED = ("intercept", "lam", "value", "gap", "residual", "status", "n_iter")
ARRAYS = (*REQUIRED, "coef", "dual_coef", "bounded_support", "margin", "row_coef")
Arrays = dict[str, np.ndarray]
SPARSE_ROWS = ("rows_data", "rows_indices", "rows_indptr", "rows_shape")
KERNELS: dict[str, tuple[type[Kernel], tuple[str, ...]]] = {
    "Constant": (Constant, ("value",)),
    "Laplacian": (Laplacian, ("gamma",)),
    "Linear": (Linear, ()),
    "Polynomial": (Polynomial, ("degree", "gamma", "coef0")),
    "Precomputed": (Precomputed, ()),
    "Product": (Product, ("left", "right")),
    "RBF": (RBF, ("gamma",)),
    "Standardized": (Standardized, ("kernel", "mean", "scale")),
    "Sum": (Sum, ("left", "right")),
}


class MissingKernelError(Exception):
    pass


def contents_of(result: Any) -> tuple[dict[str, object], Arrays]:
    """The header and the arrays of a fit or a path."""
    fields = vars(result) | ({"coef": result._compact.values} if result._compact else {})
    arrays = {name: np.asarray(fields[name]) for name in ARRAYS if fields[name] is not None}
    arrays["status"] = arrays["status"].astype(np.int32)
    for label in result.labels or ():
        if not isinstance(label, str | int | float):
            raise ValueError(f"only text, numbers and booleans can be saved as labels, not {label!r}")
    if type(result).__name__ == "Fit" and np.ndim(result.lam):
        raise ValueError("these fits came from vmap; save one at a time")
    trace, columns = getattr(result, "trace", None), getattr(result.feature_names, "columns", None)
    header: dict[str, object] = {
        "kind": type(result).__name__,
        "classes": result.labels,
        "feature_names": result.feature_names,
        "columns": columns and [(column.name, column.levels) for column in columns],
        "undetermined_levels": columns and [column.undetermined for column in columns],
        "has_offset": result.has_offset,
        "link": result.link,
        "trace": trace and _skeleton(vars(trace), arrays),
    }
    if result._compact:
        header["n_features"], arrays["coef_features"] = result._compact.width, result._compact.features
    if result.loss_parameters is not None:
        header["loss_parameters"] = list(result.loss_parameters)
        for i, values in enumerate(result.loss_parameters.values()):
            arrays[f"loss_parameter_{i}"] = np.asarray(values)
    if result.basis is not None:
        header["kernel"], rows = _kernel_record(result.basis.kernel), result.basis.rows
        arrays |= {} if rows is None else _row_arrays(rows)
    if result.fitted_model is not None:
        header["model"], of_model = model_contents(result.fitted_model)
        arrays |= of_model
    statistics = result.without_data()._statistics
    shared = dict(statistics.shared)
    header |= {"strata": shared.pop("strata", None), "unavailable": statistics.reasons}
    return header, arrays | statistics.known | shared


def write_file(file: str | os.PathLike[str], header: Mapping[str, object], arrays: Arrays) -> None:
    header = {
        "format": FORMAT,
        "version": VERSION if {"model", "n_features"} & set(header) else PLAIN_VERSION,
        **header,
    }
    # The new file takes the old one's place only once it is whole and on the disk.
    target = pathlib.Path(file).resolve()
    target.parent.stat()  # so that an error names the user's folder
    with tempfile.TemporaryDirectory(dir=target.parent, prefix=".jaxlearn-") as folder:
        draft = pathlib.Path(folder, "draft")
        with draft.open("wb") as stream:
            np.savez_compressed(stream, header=json.dumps(header), allow_pickle=False, **arrays)
            stream.flush()
            os.fsync(stream.fileno())
        if target.exists():
            shutil.copymode(target, draft)
        draft.replace(target)


def _row_arrays(rows: Matrix | Array | SparseMatrix) -> Arrays:
    rows = rows.to_scipy() if isinstance(rows, SparseMatrix) else rows
    if not is_sparse(rows):
        return {"rows": np.asarray(rows)}
    rows = rows.tocsr()
    return dict(zip(SPARSE_ROWS, (rows.data, rows.indices, rows.indptr, np.array(rows.shape)), strict=True))


def _read_rows(archive: Arrays) -> "np.ndarray | scipy.sparse.csr_array | None":
    if SPARSE_ROWS[0] not in archive:
        return archive.get("rows")
    *parts, shape = (archive[name] for name in SPARSE_ROWS)
    rows = scipy.sparse.csr_array(tuple(parts), tuple(shape))
    rows.check_format()
    return rows


def _skeleton(tree: object, arrays: Arrays) -> object:
    """The tree in JSON, with names in place of its arrays, which are added to `arrays`."""
    if tree is None:
        return None
    tree = tree._asdict() if hasattr(tree, "_asdict") else tree
    if isinstance(tree, dict) and all(isinstance(key, str) for key in tree):
        return {"dict": {key: _skeleton(value, arrays) for key, value in tree.items()}}
    if type(tree) is list or type(tree) is tuple:
        return {type(tree).__name__: [_skeleton(value, arrays) for value in tree]}
    if not hasattr(tree, "shape"):
        raise ValueError(
            f"a trace can be saved as arrays in tuples, lists and dicts with text keys, not as {type(tree)}"
        )
    name = f"trace_{len(arrays.keys() - set(ARRAYS))}"
    arrays[name] = np.asarray(tree)
    return name


def _filled(skeleton: Any, arrays: Arrays) -> PyTree:
    """The inverse of `_skeleton`."""
    if skeleton is None or isinstance(skeleton, str):
        return skeleton and arrays[skeleton]
    ((kind, items),) = skeleton.items()
    if kind == "dict":
        return {key: _filled(value, arrays) for key, value in items.items()}
    return {"list": list, "tuple": tuple}[kind](_filled(value, arrays) for value in items)


def _read_statistics(header: dict[str, Any], archive: Arrays, fits: tuple[int, ...]) -> Statistics:
    stored = [name for names in GROUPS.values() if names[0] in archive for name in names]
    # Standard errors may come without their matrices.
    known = {name: archive[name] for name in stored if name in archive or name != "covariance_index"}
    if any(array.shape[: len(fits)] != fits or array.dtype.kind != "f" for array in known.values()):
        raise ValueError("its statistics do not match its lambdas")
    shared: dict[str, object] = {}
    if "log_hazard" in known:
        for name in "event_times", "event_strata":
            shared[name] = archive[name].reshape(known["log_hazard"].shape[-1])
        shared["strata"] = header["strata"] and tuple(header["strata"])
    if "covariance_index" in known:
        matrices, places, terms = archive["covariances"], known["covariance_index"], known["se"].shape[-1]
        if matrices.shape[1:] != (2, terms, terms) or not np.isin(places, range(len(matrices))).all():
            raise ValueError("its covariances do not match its standard errors")
        shared["covariances"] = matrices
    return Statistics(known, shared, dict(header["unavailable"]))


def _read_list(values: object, what: str, kind: type | UnionType = str | int | float) -> tuple[Any, ...] | None:
    if values is not None and not (isinstance(values, list) and all(isinstance(value, kind) for value in values)):
        raise ValueError(f"its {what} are {reprlib.repr(values)}")
    return None if values is None else tuple(values)


def _read_names(header: dict[str, Any]) -> tuple[str, ...] | None:
    names = _read_list(header["feature_names"], "feature names", str)
    if (pairs := _read_list(header["columns"], "columns", list)) is None:
        return names
    columns = []
    for (name, levels), undetermined in zip(pairs, header["undetermined_levels"] or (), strict=True):
        column = Column(name, _read_list(levels, "columns' levels"))
        column = column._replace(undetermined=_read_list(undetermined, "levels") or ())
        if not isinstance(name, str) or column.levels == () or not set(column.undetermined) <= set(column.levels or ()):
            raise ValueError(f"its columns have the entry {reprlib.repr([name, levels])}")
        columns.append(column)
    if (encoded := EncodedNames(columns)) != names:
        raise ValueError("its columns do not match its feature names")
    return encoded


def _read_link(link: str | None, has_outputs: bool, has_thresholds: bool) -> str | None:
    if link not in (None, *LINKS, "ordinal", SCORES):
        raise ValueError(f"its link {link!r} is unknown")
    if (link == "softmax" and not has_outputs) or (link == "ordinal" and not has_thresholds):
        raise ValueError(f"its link {link!r} does not match its coefficients")
    return link


def fields_of(
    header: dict[str, Any], archive: Arrays, kernel: Callable[[Array, Array], Array] | None, model: ModelLike | None
) -> dict[str, Any]:
    """The fields of the fit or the path in a file."""
    arrays = {name: archive[name] for name in ARRAYS if name in REQUIRED or name in archive}
    labels, names = _read_list(header["classes"], "classes"), _read_names(header)
    basis = Basis(_read_kernel(header["kernel"], kernel), _read_rows(archive)) if "kernel" in header else None
    fits = arrays["lam"].shape
    fitted_model = read_model(header["model"], archive, fits, model) if "model" in header else None
    features, outputs = _check_shapes(arrays, basis, fitted_model)
    compact = {}
    if "n_features" in header:
        compact["coef"] = _read_compact(archive["coef_features"], arrays["coef"], header["n_features"], len(fits))
        features = header["n_features"]

    parameters = {name: archive[f"loss_parameter_{i}"] for i, name in enumerate(header["loss_parameters"])}
    if any(values.shape[: len(fits)] != fits or values.dtype.kind != "f" for values in parameters.values()):
        raise ValueError("the loss's parameters do not match its lambdas")
    class_counts = 2, *outputs, *(values.shape[-1] + 1 for values in parameters.values() if values.ndim > len(fits))
    if (names is not None and len(names) != features) or (labels is not None and len(labels) not in class_counts):
        raise ValueError("its names or classes do not match its coefficients")
    if header["kind"] != "Fit" and not (header["kind"] in ("Path", "CrossValidation") and fits):
        raise ValueError(f"it holds a {header['kind']} of shape {fits}")
    for code in np.unique(arrays["status"]).tolist():
        Status(code)
    trace = {} if header["trace"] is None else {"trace": Trace(**_filled(header["trace"], archive))}
    return {
        "coef": None,
        **arrays,
        **compact,
        **trace,
        "basis": basis,
        "fitted_model": fitted_model,
        "labels": labels,
        "feature_names": names,
        "has_offset": bool(header["has_offset"]),
        "loss_parameters": parameters or None,
        "link": _read_link(header["link"], bool(outputs), "thresholds" in parameters),
        "_statistics": _read_statistics(header, archive, fits),
    }


def _read_compact(features: np.ndarray, values: np.ndarray, width: int, n_fit_axes: int) -> CompactCoef:
    are_columns = type(width) is int and features.dtype.kind == "i" and features.shape == (values.shape[n_fit_axes],)
    if not (are_columns and (np.diff([-1, *features, width]) > 0).all()):
        raise ValueError("the features of its coefficients do not match them")
    return CompactCoef.on(features, values, width, has_outputs=values.ndim > n_fit_axes + 1)


def _check_shapes(arrays: Arrays, basis: Basis | None, model: FittedModel | None) -> tuple[int, tuple[int, ...]]:
    """Check that the arrays agree, and return the number of features and the shape of a prediction."""
    fits, rows = arrays["lam"].shape, None if basis is None else basis.rows
    if model is not None:  # which must agree with the rest as a linear one's coefficients would
        weights = np.broadcast_to(0.0, (*fits, model.n_features, *arrays["intercept"].shape[len(fits) :]))
    else:
        weights = arrays["coef"] if basis is None else arrays.get("row_coef", arrays["dual_coef"])
    size, outputs = weights.shape[len(fits)], weights.shape[len(fits) + 1 :]
    count, features = (size, size) if rows is None else rows.shape
    n = arrays.get("dual_coef", weights).shape[len(fits)]
    shapes = dict.fromkeys(ARRAYS, fits) | dict.fromkeys(("coef", "row_coef"), (*fits, size, *outputs[:1]))
    shapes |= {"intercept": fits + outputs, "dual_coef": (*fits, n, *outputs), "bounded_support": (*fits, n)}
    kinds = {"status": "i", "n_iter": "i", "bounded_support": "b"}
    for name, array in arrays.items():
        if array.shape != shapes[name] or array.dtype.kind != kinds.get(name, "f") or count != size:
            raise ValueError(f"{name} has shape {array.shape} and type {array.dtype}")
    return features, outputs


def _kernel_record(kernel: Kernel) -> dict[str, object] | None:
    """The kernel as JSON, or None if it holds a user's code."""
    kind, names = KERNELS.get(type(kernel).__name__, (None, ()))
    if kind is not type(kernel):
        return None
    values = {name: getattr(kernel, name) for name in names}
    record = {
        name: _kernel_record(value) if isinstance(value, Kernel) else np.asarray(value).tolist()
        for name, value in values.items()
    }
    return None if None in record.values() and kind is not Standardized else {"kind": kind.__name__} | record


def _read_kernel(record: dict[str, Any] | None, users_kernel: Callable[[Array, Array], Array] | None) -> Kernel:
    """`users_kernel` takes the place of a kernel that has no record."""
    if record is None:
        if users_kernel is None:
            raise MissingKernelError
        kernel = as_kernel(users_kernel)
        return kernel.kernel if isinstance(kernel, Nystrom) else kernel
    kind, names = KERNELS[record["kind"]]

    def read(value: dict[str, object] | list[float] | float | None) -> object:
        if isinstance(value, dict | None):
            return _read_kernel(value, users_kernel)
        return np.array(value) if np.ndim(value) else value

    return kind(*(read(record[name]) for name in names))
