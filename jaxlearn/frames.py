"""Data frames, through narwhals. A column of numbers is one feature, and a factor is one for each of its levels."""

import collections
import decimal
import itertools
import numbers
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Self, TypeGuard

import narwhals.stable.v2 as nw
import numpy as np
import scipy
from narwhals.stable.v2.typing import IntoDataFrame, IntoSeries

from jaxlearn.annotations import Label
from jaxlearn.levels import Level, as_level, is_blank, level_finder, text_levels
from jaxlearn.numerics import storage

if TYPE_CHECKING:
    import pandas as pd

SHOWN_LEVELS = 8
Frame = nw.DataFrame[IntoDataFrame]
Series = nw.Series[IntoSeries]


class Column(NamedTuple):
    """A column of a frame. Only a factor has levels.

    Attributes:
        empty: the declared levels that have no row.
        undetermined: the empty levels that have no penalty, so that nothing determines their coefficients.
    """

    name: str
    levels: tuple[Level, ...] | None = None
    empty: tuple[Level, ...] = ()
    undetermined: tuple[Level, ...] = ()

    @property
    def features(self) -> list[str]:
        return [self.name] if self.levels is None else [f"{self.name}[{level}]" for level in self.levels]


class EncodedNames(tuple[str, ...]):
    """The names of the features, if some are levels of factors. They remember the columns that they came from."""

    columns: tuple[Column, ...]

    def __new__(cls, columns: Iterable[Column]) -> Self:
        columns = tuple(columns)
        names = super().__new__(cls, (name for column in columns for name in column.features))
        names.columns = columns
        return names

    def __getnewargs__(self) -> tuple[tuple[Column, ...]]:
        return (self.columns,)


def columns_of(names: Sequence[str]) -> tuple[Column, ...]:
    return names.columns if isinstance(names, EncodedNames) else tuple(map(Column, names))


def spans_of(names: Sequence[str]) -> list[tuple[Column, range]]:
    """Each column of the frame, with the numbers of its features."""
    columns = columns_of(names)
    ends = [0, *itertools.accumulate(1 if column.levels is None else len(column.levels) for column in columns)]
    return [(column, range(*span)) for column, span in zip(columns, itertools.pairwise(ends), strict=True)]


def factors_of(names: Sequence[str] | None) -> list[range]:
    return [span for column, span in spans_of(names) if column.levels] if isinstance(names, EncodedNames) else []


def empty_levels(names: Sequence[str] | None) -> list[int]:
    """The features that are declared levels without a row."""
    found = []
    for column, span in spans_of(names) if isinstance(names, EncodedNames) else ():
        empty = set(column.empty)
        found += [feature for feature, level in zip(span, column.levels or (), strict=False) if level in empty]
    return found


def with_undetermined(names: tuple[str, ...] | None, features: Iterable[int]) -> tuple[str, ...] | None:
    """The names, with the levels that are these features marked as undetermined."""
    if names is None or not (held := set(features)):
        return names
    return EncodedNames(
        column._replace(
            undetermined=tuple(level for place, level in zip(span, column.levels or (), strict=False) if place in held)
        )
        for column, span in spans_of(names)
    )


def is_frame(data: object) -> bool:
    if nw.dependencies.is_polars_lazyframe(data):
        raise ValueError("a LazyFrame has no rows yet; call its collect() first")
    return nw.dependencies.is_into_dataframe(data)


def is_pandas(data: object) -> "TypeGuard[pd.DataFrame | pd.Series]":
    """Whether this is a frame or a series with an index. It tests an attribute, since pandas is optional."""
    return hasattr(data, "iloc")


def is_series(data: object) -> bool:
    return nw.dependencies.is_into_series(data)


def column_names(frame: object) -> tuple[str, ...]:
    return tuple(map(str, frame.columns.tolist() if is_pandas(frame) else _wrapped(frame).columns))


def _wrapped(frame: Any) -> Frame:
    """The frame in narwhals. pandas columns are renamed to numbers, since narwhals refuses repeated names."""
    if is_pandas(frame):
        frame = frame.set_axis(range(frame.shape[1]), axis=1)
    return nw.from_native(frame, eager_only=True)


def _wrapped_series(series: Any) -> Series:
    return nw.from_native(series, series_only=True)


def series_in(frame: object) -> list[IntoSeries]:
    return [column.to_native() for column in _wrapped(frame).iter_columns()]


def copy_of(data: Any) -> Any:
    """A frame or a series with its own memory. polars's copies share theirs, which may be a NumPy array's."""
    if is_pandas(data):
        return data.copy()
    rows = np.arange(len(data))
    return nw.from_native(data, allow_series=True, eager_only=True)[rows].to_native()


def _objects(column: Series) -> list[object]:
    """The column's values as a list, with None for missing ones."""
    pairs = zip(column.to_list(), column.is_null().to_list(), strict=True)
    return [None if absent else value for value, absent in pairs]


def labels_in(series: object) -> np.ndarray:
    """An array of numbers if it can be, and otherwise of objects."""
    array = np.asarray(series)
    return array if array.dtype.kind in "biuf" else np.fromiter(_objects(_wrapped_series(series)), object)


class JoinedLabels(np.ndarray):
    """Labels from several categoricals, as one array that keeps what those declared."""

    declared: tuple[tuple[Label, ...], bool] = (), False


def _arrow_dictionaries(data: Any) -> list[Any] | None:
    """The chunks of an Arrow dictionary array, which pandas may hold. None for anything else."""
    if hasattr(getattr(getattr(data, "dtype", None), "pyarrow_dtype", None), "ordered"):
        data = getattr(data, "array", data).__arrow_array__()
    return getattr(data, "chunks", [data]) if hasattr(getattr(data, "type", None), "ordered") else None


def is_categorical(data: object) -> bool:
    if any(declared_levels(data)):
        return True
    return is_series(data) and _wrapped_series(data).dtype in (nw.Categorical, nw.Enum)


def declared_levels(data: object) -> tuple[tuple[Label, ...], bool]:
    """The levels of a pandas categorical, a polars Enum or an Arrow dictionary, and whether they rank.

    Other data declare none. Nor does an Arrow dictionary declare an order, unless it is marked as ordered: its values
    are usually as they first appeared.
    """
    if isinstance(data, JoinedLabels):
        return data.declared
    native: pd.CategoricalDtype = getattr(data, "dtype", None)
    if hasattr(native, "ordered"):  # a pandas categorical, which need not be in a Series
        return tuple(native.categories), bool(native.ordered)
    if chunks := _arrow_dictionaries(data):
        levels = {level: None for chunk in chunks for level in chunk.dictionary.drop_null().to_pylist()}
        return (tuple(levels), True) if chunks[0].type.ordered else (tuple(sorted(levels)), False)
    dtype = _wrapped_series(data).dtype if is_series(data) else None
    return (tuple(dtype.categories), True) if isinstance(dtype, nw.Enum) else ((), False)


def only_column(data: object) -> Any:
    """The series in a frame of one column. Anything else stays as it is."""
    return series_in(data)[0] if is_frame(data) and _wrapped(data).shape[1] == 1 else data


def _is_real(kind: type) -> bool:
    return issubclass(kind, numbers.Real | decimal.Decimal | np.bool_)


def _other_columns(frame: Frame) -> list[int]:
    """The columns whose type is not a plain number. narwhals is asked once for each type, as a frame may be wide."""
    types = list(getattr(frame.to_native(), "dtypes", range(frame.shape[1])))
    example_of = {native: index for index, native in enumerate(types)}
    others = {native for native, index in example_of.items() if not _is_plain_number(frame[:, index].dtype)}
    return [index for index, native in enumerate(types) if native in others] if others else []


def _is_plain_number(dtype: nw.dtypes.DType) -> bool:
    return dtype.is_integer() or dtype.is_float() or dtype == nw.Boolean


def _holds_numbers(column: Series) -> bool:
    """Whether the column holds numbers, perhaps as objects such as `Decimal`. A categorical's codes do not count."""
    if is_categorical(column.to_native()) or column.dtype.is_temporal():
        return False
    return all(map(_is_real, set(map(type, _objects(column))) - {type(None)}))


def numbers_in(data: object, name: str) -> np.ndarray:
    """A frame or a series as an array of numbers, with NaN for missing values."""
    if is_frame(data):
        return _numbers(_wrapped(data), lambda index: f"column {column_names(data)[index]!r} of {name}")
    return _numbers(_wrapped_series(data).alias("0").to_frame(), lambda _: name)[:, 0]


def _numbers(frame: Frame, describe: Callable[[int], str]) -> np.ndarray:
    native, others = frame.to_native(), _other_columns(frame)
    for index in others:
        if not _holds_numbers(column := frame[:, index]):
            found = getattr(column.to_native(), "dtype", column.dtype)
            raise ValueError(
                f"{describe(index)} has the type {found}, which is not numeric; encode or convert it first"
            )
    if others or not frame.shape[1]:
        columns = [np.array(_objects(frame[:, index]), np.float64) for index in range(frame.shape[1])]
        return np.reshape(columns, frame.shape[::-1]).T
    if is_pandas(native):  # narwhals would go through objects if the types differ
        return native.to_numpy(np.float32 if set(native.dtypes) == {np.dtype(np.float32)} else float, na_value=np.nan)
    array = frame.to_numpy()
    return array if array.dtype == np.float32 else array.astype(float, copy=False)


def _missing(row: int, name: str) -> ValueError:
    return ValueError(f"X has a missing value in row {row}, column {name!r}; fill it, or make it a level")


def _complete(column: Series, name: str) -> list[Any]:
    if (absent := column.is_null().to_numpy()).any():
        raise _missing(int(absent.argmax()), name)
    return column.to_list()


def _described(column: Series, name: str) -> Column:
    """A factor's levels are those that it declares, or else those that occur, sorted."""
    if column.dtype.is_temporal() or _holds_numbers(column):
        return Column(name)
    values = _complete(column, name)
    if is_categorical(column.to_native()):
        found = set(values)
        levels = declared_levels(column.to_native())[0] or sorted(found)
        empty = tuple(as_level(level) for level in levels if level not in found)
        return Column(name, tuple(map(as_level, levels)), empty)
    if not any(isinstance(value, str) for value in values):
        return Column(name)
    if any(blank := list(map(is_blank, values))):
        raise _missing(blank.index(True), name)
    return Column(name, text_levels(values, name))


def encoded_names(frame: object) -> tuple[str, ...]:
    """The features of a frame that is to be fitted."""
    names, wrapped = column_names(frame), _wrapped(frame)
    others = {index: _described(wrapped[:, index], names[index]) for index in _other_columns(wrapped)}
    if not any(column.levels for column in others.values()):
        return names
    return EncodedNames(others.get(index, Column(name)) for index, name in enumerate(names))


def _codes(column: Series, factor: Column) -> np.ndarray:
    values, levels, undetermined = _complete(column, factor.name), factor.levels or (), set(factor.undetermined)
    find = level_finder(levels)
    codes = {value: find(value) for value in set(values)}
    if refused := {value for value, code in codes.items() if code is None or levels[code] in undetermined}:
        row = next(row for row, value in enumerate(values) if value in refused)
        if is_blank(values[row]):
            raise _missing(row, factor.name)
        seen = [level for level in levels if level not in undetermined]
        why = " Without a penalty, a level that has no row has no coefficient." * (codes[values[row]] is not None)
        raise ValueError(
            f"column {factor.name!r} of X has the level {values[row]!r} in row {row}, which the fit has not seen. "
            f"Its levels are {', '.join(map(repr, seen[:SHOWN_LEVELS]))}{', ...' * (len(seen) > SHOWN_LEVELS)}.{why}"
        )
    return np.fromiter(map(codes.__getitem__, values), np.int32, len(values))


def _places(names: tuple[str, ...], wanted: tuple[str, ...]) -> list[int]:
    """Where a frame with these names has the wanted columns."""
    if names == wanted or names == tuple(f"column_{j}" for j in range(len(wanted))):  # or polars's default names
        return list(range(len(names)))
    counts, places = collections.Counter(names), {name: place for place, name in enumerate(names)}
    if missing := [name for name in wanted if name not in counts]:
        raise ValueError(f"X does not have the fit's columns: missing {missing}")
    if repeated := [name for name, count in collections.Counter(wanted).items() if max(count, counts[name]) > 1]:
        raise ValueError(f"the name {repeated[0]!r} repeats, so X must have just the fit's columns, in their order")
    return [places[name] for name in wanted]


def encode(frame: object, names: tuple[str, ...]) -> "np.ndarray | scipy.sparse.csc_array":
    """The matrix of these features. The frame's other columns are passed over."""
    if isinstance(names, EncodedNames):
        return _with_factors(frame, names)
    part, places = _wrapped(frame), _places(column_names(frame), names)
    part = part if places == list(range(part.shape[1])) else part[:, places]
    if is_pandas(native := part.to_native()) and _is_sparse(native):
        import pandas as pd

        return scipy.sparse.csc_array(native.astype(pd.SparseDtype(float, 0.0)).sparse.to_coo())
    return _numbers(part, lambda index: f"column {names[index]!r} of X")


def _with_factors(frame: object, names: EncodedNames) -> "np.ndarray | scipy.sparse.csc_array":
    """The matrix of a frame with factors. Each column of the frame gives at most one nonzero in each row."""
    columns = names.columns
    frame = _wrapped(frame)[:, _places(column_names(frame), tuple(column.name for column in columns))]
    plain = [index for index, column in enumerate(columns) if column.levels is None]
    values, features = np.ones(frame.shape), np.zeros(frame.shape, np.int32)
    if plain:
        values[:, plain] = _numbers(frame[:, plain], lambda index: f"column {columns[plain[index]].name!r} of X")
    for index, (column, span) in enumerate(spans_of(names)):
        features[:, index] = span.start + (_codes(frame[:, index], column) if column.levels else 0)
    starts = len(columns) * np.arange(len(frame) + 1)
    matrix = scipy.sparse.csr_array((values.ravel(), features.ravel(), starts), (len(frame), len(names)))
    matrix.eliminate_zeros()
    return matrix.tocsc() if storage.encodes_sparsely(matrix.shape, matrix.nnz) else matrix.toarray()


def _is_sparse(frame: "pd.DataFrame") -> bool:
    """Whether every column is one of pandas's sparse arrays, which leave out zeros."""
    fills = (str(getattr(dtype, "fill_value", None)) for dtype in frame.dtypes)
    return all(fill in ("0", "0.0", "False") for fill in fills)
