"""Cross-validating over numbers of the objective besides lam."""

import dataclasses
import functools
import inspect
import itertools
import numbers
from collections.abc import Callable, Iterable, Iterator, Mapping
from types import SimpleNamespace
from typing import Any

import equinox as eqx
import jax
import numpy as np

from jaxlearn.annotations import Folds, Number
from jaxlearn.numerics.tracing import if_concrete
from jaxlearn.numerics.trees import non_negative, replace
from jaxlearn.objective import Objective
from jaxlearn.penalties import Penalty, SparseGroupLasso
from jaxlearn.penalties.sums import Sum
from jaxlearn.problems.build import check_objective
from jaxlearn.results import CrossValidation, Sweep

Name = tuple[str, ...]
Setter = Callable[[Any], Any]  # from a number's new value to the whole that holds it


def sweep(
    validate: Callable[[Objective, Folds], CrossValidation],
    objective: Objective,
    grid: Mapping[str, Iterable[Number]],
    cv: Folds,
    metric: object,
) -> Sweep:
    """Validate the objective at every point of the grid, on the same folds."""
    check_objective(objective)
    if not isinstance(grid, Mapping) or not grid:
        raise ValueError("grid must map names to lists of values, as in {'penalty.l1_ratio': [0.5, 1]}")
    axes = {name: _read_values(name, values) for name, values in grid.items()}
    names = [_full_name(objective, name) for name in axes]
    if len(set(names)) < len(names):
        raise ValueError(f"two of the grid's names {list(axes)} mean the same number")
    for name in names:
        if name[0] == "loss" and name[-1] in objective.loss.fitted:
            raise ValueError(f"the loss fits its {name[-1]} itself, so a grid of it would change nothing")
    if metric in (None, "deviance") and any(name[0] == "loss" for name in names):
        raise ValueError(
            "the grid changes the loss, which is also the score, so the smallest loss function would win and not the "
            "best fit. Pass a metric that stays the same, such as 'squared_error' or a loss with fixed numbers, or "
            "metric='loss' if these losses can be compared, as whole log-likelihoods can."
        )
    objectives = [_with_numbers(objective, names, point) for point in itertools.product(*axes.values())]
    results = [validate(objectives[0], cv)]
    if not isinstance(cv, str):  # a splitter or a generator need not give the same folds twice
        cv = SimpleNamespace(split=lambda *_: results[0].folds)
    results += [validate(other, cv) for other in objectives[1:]]
    return Sweep(tuple(axes), tuple(axes.values()), tuple(objectives), tuple(results))


def _with_numbers(objective: Objective, names: list[Name], values: tuple[Number, ...]) -> Objective:
    for name, value in zip(names, values, strict=True):
        objective = dict(_numbers(objective))[name](value)
    return objective


def _read_values(name: str, values: Iterable[Number]) -> list[Any]:
    values = list(values) if np.iterable(values) and not isinstance(values, str) else []
    if not values or not all(map(_is_one_number, values)):
        raise ValueError(f"grid[{name!r}] must be a list of at least one number")
    return [if_concrete(lambda number: np.asarray(number).item(), value, value) for value in values]


def _is_one_number(value: Any) -> bool:
    is_scalar = isinstance(value, numbers.Real) or (eqx.is_array(value) and not value.ndim)
    return is_scalar and not isinstance(value, bool | np.bool_)


def _full_name(objective: Objective, name: str) -> Name:
    """A name may leave out the steps between its first part and its last, if it still fits only one number."""
    known, wanted = [full for full, _ in _numbers(objective)], tuple(str(name).split("."))

    def fits(full: Name) -> bool:
        steps = iter(full)
        return full[-1] == wanted[-1] and all(part in steps for part in wanted)

    found = [wanted] if wanted in known else list(filter(fits, known))
    if len(found) != 1:
        why = "fits several numbers" if found else "is no number"
        hint = "; pass the values of lam as lams" * (wanted[-1] in ("lam", "lams"))
        shown = ", ".join(".".join(full) for full in found or known) or "it has none"
        raise ValueError(f"{name!r} {why} of the objective '{objective}': {shown}{hint}")
    return found[0]


def _numbers(node: object) -> Iterator[tuple[Name, Setter]]:
    for step, child, put in _children(node):
        if child is None or _is_one_number(child):
            yield (step,), put
        for name, setter in _numbers(child):
            yield (step, *name), lambda value, put=put, setter=setter: put(setter(value))  # type: ignore[misc]


class _Term(eqx.Module):
    factor: Number
    term: Penalty


def _children(node: object) -> Iterator[tuple[str, object, Setter]]:
    if isinstance(node, SparseGroupLasso):
        yield "l1_ratio", node.terms[0][0], lambda value: _with_l1_ratio(node, value)
    elif isinstance(node, Sum):
        for place, pair in enumerate(node.terms):
            yield str(place), _Term(*pair), functools.partial(_with_term, node, place)
    elif isinstance(node, functools.partial):
        for name, child in node.keywords.items():
            yield name, child, functools.partial(_with_keyword, node, name)
    elif isinstance(node, eqx.Module):
        arguments = inspect.signature(type(node).__init__).parameters
        for field in dataclasses.fields(node):
            child, is_argument = getattr(node, field.name), field.name in arguments
            is_open = child is not None or (is_argument and "float" in str(arguments[field.name].annotation))
            if is_open and (is_argument or not field.metadata.get("static")):
                yield field.name, child, functools.partial(_with_field, node, field.name)


def _with_l1_ratio(node: SparseGroupLasso, value: float) -> Sum:
    shares = SparseGroupLasso(l1_ratio=value).terms
    return replace(node, terms=tuple((share, term) for (share, _), (_, term) in zip(shares, node.terms, strict=True)))


def _with_term(node: Sum, place: int, new: _Term) -> Sum:
    return Sum(
        (*node.terms[:place], (non_negative(new.factor, "a penalty's factor"), new.term), *node.terms[place + 1 :])
    )


def _with_keyword(node: functools.partial, name: str, value: Number) -> functools.partial:
    value = value * 1.0 if isinstance(node.keywords[name], float) else value
    return jax.tree_util.Partial(node.func, *node.args, **node.keywords | {name: value})


def _with_field(node: Any, name: str, value: Any) -> Any:
    """The node with this field changed. A built-in's constructor checks the number and updates what depends on it."""
    value = value * 1.0 if isinstance(getattr(node, name), float) else value
    arguments = list(inspect.signature(type(node).__init__).parameters)[1:]
    if not (_is_one_number(value) and name in arguments and type(node).__module__.startswith("jaxlearn.")):
        return replace(node, **{name: value})
    known = {field: getattr(node, field) for field in arguments if hasattr(node, field)}
    new = type(node)(**known | {name: value})
    if len(known) < len(arguments):
        return replace(node, **{name: getattr(new, name)})
    return replace(
        new, **{field: getattr(node, field) for field in ("names", "members", "overlap") if hasattr(node, field)}
    )
