"""Testing what a loss or a penalty declares, at random points."""

import inspect
import math
import numbers
from collections.abc import Callable, Iterator

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxlearn.annotations import Number, Targets, TargetsLike
from jaxlearn.api.data import read_data
from jaxlearn.api.declarations import NO_CONSTRAINT, loss_has_kink, name_of, penalty_has_kink, probe_set
from jaxlearn.losses import Coupled, Custom, Loss
from jaxlearn.losses.base import has_conjugate, is_binary
from jaxlearn.losses.risk import Risk
from jaxlearn.numerics import watch
from jaxlearn.numerics.arrays import Numbers
from jaxlearn.numerics.differences import derivative_error
from jaxlearn.numerics.layout import Layout
from jaxlearn.numerics.programs import in_float64
from jaxlearn.numerics.trees import PyTree, cast_floats, replace
from jaxlearn.objective import Objective
from jaxlearn.penalties import Generalized, Penalty
from jaxlearn.penalties.base import as_penalty
from jaxlearn.penalties.groups import is_latent
from jaxlearn.penalties.lifted import Lifted
from jaxlearn.penalties.sums import terms_of
from jaxlearn.problems.build import class_count, lacks_classes, risk_of, takes_labels, with_classes
from jaxlearn.tables import as_numbers, map_targets

Finding = tuple[str, object, str]  # what was tested, whether that failed, and what to say if it did
POINTS = 48
SLACK = 1e-7  # of the sizes that are compared


def check(
    loss_or_penalty: Loss | Penalty | Callable[..., Array], example: TargetsLike | int | None = None, *, seed: int = 0
) -> list[str]:
    """Test what a loss or a penalty declares. Raise a ValueError that names every mistake, or list what was tested.

    A loss is tested for its convexity, lower bound, curvature, smoothness, prox and conjugate. A penalty is tested for
    its convexity, smoothness, prox, prox's Jacobian, dual norm, separability and constraint. The points are random,
    so a pass is no proof.

    Args:
        loss_or_penalty: or a bare function, which is a loss if it takes two arguments.
        example: for a loss, some targets y; the default is real numbers, or labels. For a penalty, the number of
            features, or coefficients of the right shape and a typical size; the default is 6 features.

    >>> import jaxlearn as jl
    >>> check(jl.losses.Custom(lambda y, z: jnp.abs(y - z), convex=True, lower_bound=0.0, smooth=False))
    ['convexity', 'lower bound']
    >>> check(lambda w: jnp.abs(w).sum())  # doctest: +ELLIPSIS
    Traceback (most recent call last):
    ValueError: a lambda function does not keep to what it declares. It has a kink, so it needs a prox...
    """
    thing, rng = loss_or_penalty, np.random.default_rng(seed)
    if isinstance(thing, type) or not callable(thing):
        raise TypeError(f"check takes a loss, a penalty or a function, not {thing!r}")
    if not isinstance(thing, Loss | Penalty):
        arguments = inspect.signature(thing).parameters.values()
        n_needed = sum(argument.default is argument.empty for argument in arguments)
        thing = Custom(thing) if n_needed > 1 else as_penalty(thing)
    watch.refresh(thing)
    with in_float64():
        thing = cast_floats(thing, float)
        if isinstance(thing, Loss):
            findings = list(_of_loss(thing, example, rng))
        else:
            findings = [found for term in terms_of(thing) for found in _of_penalty(term, example, rng)]
    if mistakes := [mistake for _, has_failed, mistake in findings if has_failed]:
        raise ValueError(f"{name_of(thing)} does not keep to what it declares. {' '.join(mistakes)}")
    return list(dict.fromkeys(name for name, _, _ in findings))


def _exceeds(a: Number, b: Number) -> np.ndarray:
    a, b = np.asarray(a), np.asarray(b)
    return ((a - b > SLACK * (abs(a) + abs(b)) + 1e-12) | (a == np.inf)) & (b < np.inf)


def _convexity(fn: Callable[..., Array], a: np.ndarray, b: np.ndarray) -> Finding:
    """The function takes a batch of points."""
    is_bent = any(_exceeds(fn(a + t * (b - a) / 2), (fn(a) + fn(a + t * (b - a))) / 2).any() for t in (1, 0.05))
    return "convexity", is_bent, "It is not convex: it lies above one of its chords."


def _with_targets(loss: Loss, y: PyTree, rng: np.random.Generator) -> tuple[Loss, Targets]:
    """The loss and its targets as `path` would read them, with example targets if y is None."""
    objective = Objective(loss)
    if y is None and takes_labels(objective):
        count = 2 if is_binary(loss) else class_count(loss) or 3
        y = np.resize(np.array(getattr(loss, "labels", None) or range(count)), max(count, 16))
    elif y is None:
        y = 3 * rng.standard_normal(16)
        y = y if loss._in_domain(y) is None else abs(y)
    first = jax.tree.leaves(map_targets(np.asarray, loss._unpacked(y)))[0]
    data = read_data(objective, np.zeros((len(first), 1)), y, None, None)
    objective = with_classes(objective, len(data.labels or ())) if lacks_classes(loss) else objective
    return cast_floats(objective.loss, float), data.y


def _of_loss(loss: Loss, example: object, rng: np.random.Generator) -> Iterator[Finding]:
    loss, y = _with_targets(loss, example, rng)
    n, size = len(jax.tree.leaves(y)[0]), max(abs(leaf).max() for leaf in jax.tree.leaves(y))
    shape = (loss.outputs, n) if loss.outputs else (n,)
    scales = np.geomspace(0.03, 3 * max(size, 10), POINTS).reshape(-1, *[1] * len(shape))
    z, other = rng.standard_normal((2, POINTS, *shape)) * scales
    risk = risk_of(loss, y, jnp.full(n, 1 / n), jnp.zeros(()))
    rows = risk if not loss.fitted else Risk(loss, risk.y, risk.weights, risk.offset)
    of_rows = jax.jit(jax.vmap(risk.__call__ if isinstance(loss, Coupled) else rows.samples))
    if not np.isfinite(of_rows(0 * z)).all():
        raise ValueError(
            f"{name_of(loss)} is not finite at z = 0 for these targets; pass some that suit it, as check(loss, y)"
        )
    mean = jax.jit(jax.vmap(risk.__call__))
    if loss.convex:
        yield _convexity(of_rows, z, other)
        if loss.fitted:
            yield _convexity(mean, z, other)
    if loss.lower_bound is not None:
        near = [np.broadcast_to(leaf, z.shape) for leaf in jax.tree.leaves(y) if leaf.shape == (n,)]
        lowest = min(np.nanmin((mean if loss.fitted else of_rows)(points * 1.0)) for points in (z, other, *near))
        yield "lower bound", _exceeds(loss.lower_bound, lowest), f"It goes below its lower_bound, to {lowest:.6g}."
    if isinstance(loss, Coupled):
        return
    slopes = jax.jit(jax.vmap(lambda z: n * rows.value_and_slopes(z)[1]))
    if loss.curvature is not None:
        step, axis = 1e-3 * rng.standard_normal(z.shape), 1 if loss.outputs else ()
        most = np.nanmax(((slopes(z + step) - slopes(z)) * step).sum(axis) / (step**2).sum(axis))
        yield (
            "curvature",
            most > 1.001 * loss.curvature,
            f"Its second derivative reaches {most:.4g}, above its curvature.",
        )
    if loss.smooth:
        has_kink = any(loss_has_kink(loss, y, z[place]) for place in (0, POINTS // 2, -1))
        yield "smoothness", has_kink, "It has a kink, so it needs smooth=False and convex=True."
    if (prox := getattr(loss, "prox", None)) is not None and not loss.outputs:
        steps = np.exp(rng.uniform(-3, 2, z.shape))
        found = np.asarray(jax.vmap(jax.vmap(prox), (None, 0, 0))(risk.y, z, steps)).reshape(z.shape)
        cost, *rivals = (
            steps * of_rows(t) + (t - z) ** 2 / 2
            for t in found + np.array([0, 1e-2, -1e-2])[:, None, None] * (steps + abs(found))
        )
        is_wrong = bool(np.isnan(found).any() or _exceeds(cost, np.fmin(*rivals)).any())
        yield "prox", is_wrong, "Its prox does not minimize step * loss(y, t) + (t - z)^2 / 2."
    if has_conjugate(loss):
        # With u the slope at another point, the Fenchel-Young gap is the Bregman divergence between the two.
        u, small = slopes(other[: POINTS // 2]), (z[: POINTS // 2], other[: POINTS // 2])
        heights = of_rows(small[0]) - of_rows(small[1]) - (u * (small[0] - small[1])).sum(1 if loss.outputs else ())
        is_wrong = not np.allclose(rows._each_row(loss.fenchel_gap, small[0], u * (1 - 1e-12)), heights, 1e-5, 1e-6)
        yield "conjugate", is_wrong, "Its fenchel_gap is not loss(y, z) + loss*(u) - u z."


def _of_penalty(penalty: Penalty, example: TargetsLike | int | None, rng: np.random.Generator) -> Iterator[Finding]:
    if example is None:
        members = getattr(penalty, "members", None) or (5,)
        example = penalty.map.shape[1] if isinstance(penalty, Generalized) else max(members) + 1
    w = np.ones(int(example)) if isinstance(example, numbers.Integral) else as_numbers(example, "example") * 1.0
    while penalty._is_mapped or is_latent(penalty):
        matrix, penalty = penalty._through(w.shape)
        w = np.full((matrix.shape[0], *w.shape[1:]), abs(w).max())
    flat = Lifted.of(1.0, penalty, Layout(w, False, math.prod(w.shape[1:]) if w.ndim > 1 else None))
    x, other = rng.standard_normal((2, POINTS, w.size)) * np.geomspace(0.03, 30, POINTS)[:, None] * (abs(w).max() or 1)
    value, ones = jax.jit(jax.vmap(flat.value)), np.ones(POINTS)
    if not penalty._defines("prox"):
        if flat.is_known_convex:
            yield _convexity(lambda x: value(x, ones), x, other)
        fix = "It has a kink, so it needs a prox: use a built-in penalty, or penalties.Custom(fn, prox=...)."
        yield "smoothness", penalty_has_kink(penalty, w), fix
        return
    prox, project = jax.jit(jax.vmap(flat.prox)), jax.jit(jax.vmap(flat.project))
    if flat.is_known_convex:
        yield _convexity(lambda x: value(x, ones), *(np.asarray(project(points)) for points in (x, other)))
    steps = np.exp(rng.uniform(-2, 1, POINTS))
    lams = abs(x).mean(axis=1) * np.exp(rng.uniform(-2, 1, POINTS))
    found = np.asarray(prox(x, steps, lams))

    def cost(v: Numbers) -> np.ndarray:
        return np.asarray(value(v, lams) + ((v - x) ** 2).sum(axis=1) / (2 * steps))

    nudges = [
        0.02 * abs(x) * rng.standard_normal(x.shape) * mask
        for mask in (1, found != 0, rng.random(x.shape) < 2 / w.size)
        for _ in range(4)
    ]
    nearby = 0.98 * found, 1.02 * found, found + 0.02 * (x - found), *(found + nudge for nudge in nudges)
    rivals = list(map(project, nearby))
    rivals += [prox(x, steps, share * lams) for share in (0.5, 0.9, 1.1, 2)] + [prox(found, 0 * steps + 1, 0 * lams)]
    rivals += [
        found + share * (np.asarray(project(other)) - found)
        for share in (0.001, 0.1)
        if penalty.constraint and penalty.convex
    ]
    is_wrong = not np.isfinite(cost(found)).all() or any(_exceeds(cost(found), cost(rival)).any() for rival in rivals)
    yield "prox", is_wrong, "Its prox does not minimize lam * penalty(v) + |v - w|^2 / (2 step)."

    def jacobian_error(x: Array, step: Array, lam: Array) -> Array:
        return derivative_error(lambda term, x, lam: replace(flat, penalty=term).prox(x, step, lam), penalty, x, lam)

    errors = jax.jit(jax.vmap(jacobian_error))(x, steps, lams)
    fix = (
        "Autodiff is wrong about its prox's Jacobian, as it is about a bisection, so a fit's derivatives are NaN. "
        "End the prox with one Newton step from a root under stop_gradient, or use jax.lax.custom_root."
    )
    yield "prox's Jacobian", np.mean(np.asarray(errors) > 1) > 0.05, fix
    if flat.selects:
        yield _separability(flat, prox, x, other, steps, lams, rng)
    if flat.has_dual:
        norms = np.asarray(jax.vmap(lambda v: penalty.dual_norm(v.reshape(w.shape)))(x))
        above, below = (
            abs(np.asarray(prox(x, ones, share * norms))).max(axis=1) / abs(x).max(axis=1) for share in (1.001, 0.999)
        )
        is_homogeneous = np.allclose(value(-2 * x, ones), 2 * value(x, ones))
        is_wrong = (above > 1e-6).any() or (below < 1e-6).any() or not is_homogeneous
        yield (
            "dual norm",
            is_wrong,
            "It is no norm, or its dual_norm is not the least lam at which its prox gives zero.",
        )
    has_units, weighs = probe_set(flat)
    if penalty.constraint:
        yield "constraint", weighs, NO_CONSTRAINT
    else:
        fix = "It is a constraint, so it needs constraint=True to hold in the original units under standardize=True."
        yield "constraint", has_units and not weighs, fix


def _separability(
    flat: Lifted,
    prox: Callable[..., Array],
    x: np.ndarray,
    other: np.ndarray,
    steps: np.ndarray,
    lams: np.ndarray,
    rng: np.random.Generator,
) -> Finding:
    """A change of some coordinates or groups, and for a separable one of their steps, must not move the others."""
    ids = np.arange(x.shape[1]) if flat.ids is None else flat.ids
    changed = rng.random(x.shape)[:, ids] < 0.5
    new_steps = steps[:, None] * np.where(changed & flat.separable, 3, 1)
    moved = np.asarray(prox(np.where(changed, other, x), new_steps, lams) - prox(x, steps, lams))
    is_wrong = (abs(moved * ~changed) > 1e-6 * abs(x).max(axis=1, keepdims=True)).any()
    what = "coordinates, each with its own step" if flat.separable else "its groups"
    return "separability", is_wrong, f"Its prox is not separate over {what}."
