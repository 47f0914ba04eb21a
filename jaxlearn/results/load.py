import os
from typing import Any

from jaxlearn.results.archive import read_result
from jaxlearn.results.fit import Fit
from jaxlearn.results.path import Path
from jaxlearn.status import Status


def load(file: str | os.PathLike[str], *, kernel: Any = None) -> Fit | Path:
    """Read what `Fit.save` or `Path.save` wrote, as NumPy arrays. Nothing is unpickled.

    A damaged file, or one in a newer format, raises a ValueError that says so. No file holds code, so a fit with a
    kernel of your own needs that `kernel` again, as its objective had it.

    >>> import tempfile, jaxlearn as jl
    >>> fit = jl.path(jl.Objective(jl.losses.Squared()), [[0.0], [1.0], [2.0]], [1.0, 3.0, 5.0], [0.0])[0]
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     fit.save(f"{folder}/line.npz")
    ...     load(f"{folder}/line.npz").predict([[3.0]]).round(6)
    array([7.])
    """
    kind, fields = read_result(file, kernel)
    if not fields["lam"].ndim:  # as `path[i]` gives them
        fields |= {name: array[()] for name, array in fields.items() if getattr(array, "shape", None) == ()}
        fields["status"] = Status(int(fields["status"]))
    return Fit(**fields) if kind == "Fit" else Path(**fields)
