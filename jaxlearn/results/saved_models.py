"""A fitted model in a file: its arrays, by name. Its code is passed to `load` again."""

from typing import Any

import numpy as np

from jaxlearn.models import ModelLike
from jaxlearn.numerics.trees import Static, floats_as_arrays
from jaxlearn.results.fitted_model import FittedModel, LeafGroups, Scaling, array_names


class ModelMismatchError(Exception):
    """The model given to `load` is missing or does not suit the file. Its text ends a sentence about the file's."""


def model_contents(fitted: FittedModel) -> tuple[dict[str, object], dict[str, np.ndarray]]:
    """Its record in the header, and its arrays."""
    record = {
        "names": fitted.names(),
        "features": fitted.n_features,
        "groups": fitted.groups,
        "selects": fitted.selects,
    }
    arrays = {f"model_{place}": np.asarray(array) for place, array in enumerate(fitted.arrays)}
    return record, arrays | ({} if fitted.scaling is None else {"model_scaling": np.array(fitted.scaling)})


def read_model(
    record: dict[str, Any], archive: dict[str, np.ndarray], fits: tuple[int, ...], model: ModelLike | None
) -> FittedModel:
    names, features = record["names"], int(record["features"])
    arrays = [archive[f"model_{place}"] for place in range(len(names))]
    scaling = Scaling(*archive["model_scaling"].reshape(2, *fits, features)) if "model_scaling" in archive else None
    if any(array.shape[: len(fits)] != fits for array in arrays):
        raise ValueError("its model's arrays do not match its lambdas")
    if not callable(model):
        raise ModelMismatchError("; pass one of the same structure, as load(file, model=...)")

    model = floats_as_arrays(model)
    skeleton, given = Static.split(model)
    wanted = [f"{name} {array.shape[len(fits) :]}" for name, array in zip(names, arrays, strict=True)]
    found = [f"{name} {array.shape}" for name, array in zip(array_names(model), given, strict=True)]
    if wanted != found:
        raise ModelMismatchError(
            f" whose arrays are {', '.join(wanted)}, but this one has {', '.join(found) or 'none'}"
        )
    groups = tuple(
        LeafGroups(range(len(arrays))[leaf], axis, None if codes is None else tuple(codes))
        for leaf, axis, codes in record["groups"]
    )
    return FittedModel(arrays, scaling, skeleton, features, groups, bool(record["selects"]))
