import json
import os
import zipfile
import zlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from jaxtyping import Array

from jaxlearn import migrations
from jaxlearn.models import ModelLike
from jaxlearn.results.archive import FORMAT, VERSION, Arrays, MissingKernelError, fields_of
from jaxlearn.results.fit import Fit
from jaxlearn.results.path import Path
from jaxlearn.results.saved_models import ModelMismatchError
from jaxlearn.results.stability import Stability
from jaxlearn.results.validation import SAVED, CrossValidation, Fold, SingleRows
from jaxlearn.status import Status


def load(
    file: str | os.PathLike[str],
    *,
    kernel: Callable[[Array, Array], Array] | None = None,
    model: ModelLike | None = None,
) -> Fit | Path | CrossValidation | Stability:
    """Read a saved `Fit`, `Path`, `CrossValidation` or `Stability`, as NumPy arrays. Nothing is unpickled.

    A damaged file, or one in a newer format, raises a ValueError that says so. No file holds code, so a fit with a
    kernel of your own needs that `kernel` again, as its objective had it. A fit of a `model` needs one of the same
    structure, whose arrays are replaced by those in the file.

    >>> import tempfile, jaxlearn as jl
    >>> fit = jl.path(jl.Objective(jl.losses.Squared()), [[0.0], [1.0], [2.0]], [1.0, 3.0, 5.0], [0.0])[0]
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     fit.save(f"{folder}/line.npz")
    ...     load(f"{folder}/line.npz").predict([[3.0]]).round(6)
    array([7.])
    """
    with open(file, "rb") as stream:
        try:
            with np.lib.npyio.NpzFile(stream, allow_pickle=False) as archive:
                header = json.loads(archive["header"].item())
                if header["format"] != FORMAT or header["version"] < 1:
                    raise ValueError(f"its header says {header['format']!r}, version {header['version']}")
                if header["version"] <= VERSION:
                    if broken := archive.zip and archive.zip.testzip():  # NumPy stops reading before a checksum
                        raise ValueError(f"{broken} fails its checksum")
                    arrays = dict(archive)
                    migrations.upgrade_file(header, arrays)
                    return _result(header, arrays, kernel, model)
        except ModelMismatchError as error:
            raise ValueError(f"{file} was fitted with a model{error}") from None
        except MissingKernelError:
            raise ValueError(
                f"{file} was fitted with a kernel of your own; pass it as load(file, kernel=...)"
            ) from None
        except (
            *(zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError),  # bytes that changed
            *(ValueError, LookupError, TypeError, AttributeError),  # contents that are not ours
        ) as error:
            raise ValueError(f"{file} is damaged, or is not a saved jaxlearn result: {error}") from error
    raise ValueError(
        f"{file} has format version {header['version']}, which is newer than the {VERSION} that this jaxlearn reads; "
        "upgrade jaxlearn"
    )


def _result(
    header: dict[str, Any], archive: Arrays, kernel: Callable[[Array, Array], Array] | None, model: ModelLike | None
) -> Fit | Path | CrossValidation | Stability:
    if (kind := header["kind"]) == "Stability":
        return Stability(
            lams=archive["lams"],
            frequencies=archive["frequencies"],
            mean_selected=archive["mean_selected"],
            names=tuple(header["names"]),
            n_free=header["n_free"],
        )
    fields = fields_of(header, archive, kernel, model)
    if not fields["lam"].ndim:  # as `path[i]` gives them
        fields |= {name: array[()] for name, array in fields.items() if getattr(array, "shape", None) == ()}
        fields["status"] = Status(int(fields["status"]))
    if kind == "CrossValidation":
        return _validation(Path._of(**fields), header, archive)
    return Fit._of(**fields) if kind == "Fit" else Path._of(**fields)


def _validation(path: Path, header: dict[str, Any], archive: Arrays) -> CrossValidation:
    folds: Sequence[Fold]
    if "fold_held" in archive:
        folds = SingleRows(archive["fold_rows"], archive["fold_held"])
    else:
        parts = np.split(archive["fold_rows"], archive["fold_sizes"].cumsum()[:-1])
        folds = tuple(zip(parts[::2], parts[1::2], strict=True))
    arrays = {name: archive[f"cv_{name}"] for name in SAVED}
    shapes = {arrays[name].shape for name in ("scores", "status")}, {arrays[name].shape for name in ("mean", "se")}
    if shapes != ({(len(folds), len(path))}, {(len(path),)}) or len(arrays["predictions"]) != len(path):
        raise ValueError("its scores do not match its folds and lambdas")
    best, best_1se = (path[int(place)] for place in header["chosen"])
    return CrossValidation(
        path,
        folds,
        best=best,
        best_1se=best_1se,
        metric=header["metric"],
        approximate=header["approximate"],
        scale_ratio=np.float64(archive["cv_scale_ratio"].item()),
        **arrays,
    )
