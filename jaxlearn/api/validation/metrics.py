"""Scores of held-out predictions. Lower is better."""

import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxlearn.annotations import Number
from jaxlearn.api.validation.concordance import discordance, ranks_of
from jaxlearn.api.validation.survival_targets import as_times_and_hazards
from jaxlearn.engine.request import Data
from jaxlearn.losses import Cox, HardMargin, Logistic, Loss
from jaxlearn.losses.base import is_binary
from jaxlearn.losses.coupled import Coupled
from jaxlearn.losses.links import LINKS, PROBABILITIES, link_of, response
from jaxlearn.losses.logistic import Binomial
from jaxlearn.losses.negative_binomial import half_deviance
from jaxlearn.losses.ordinal import Ordinal
from jaxlearn.losses.risk import Risk
from jaxlearn.numerics import storage, watch
from jaxlearn.numerics.arrays import Numbers, Weights
from jaxlearn.numerics.lanes import take_lanes
from jaxlearn.numerics.programs import compiled, fetch
from jaxlearn.numerics.tracing import is_on_host
from jaxlearn.numerics.trees import PyTree, Tree, floats_as_arrays, is_traced
from jaxlearn.problems.build import risk_of

MetricLike = str | Loss | Callable[..., Number]
TILE_LAMS, TILE_ROWS = 100, 256  # a small fold is scored in tiles of one shape, so that all share one program
MAX_TILES = 16


class Metric(NamedTuple):
    """Each function takes z for all lambdas, of shape (lambdas, rows) or (lambdas, rows, outputs).

    Attributes:
        of_rows: (loss, y, z), where the score is a mean over the rows.
        of_fold: (y, z, weights), where it is not.
        users: a function of one lambda, which may be written in NumPy.
        coupled: the score is what the held-out rows add to `loss`, so it needs the training rows too.
        parameters: those that `loss` has fitted, at each lambda.
        factor: multiplies the loss.
        arrange: turns a fold's y and z into what `of_fold` takes, before they enter a program.
    """

    name: str
    loss: Loss | None = None
    of_rows: Callable[[Any, PyTree, Array], Array] | None = None
    of_fold: Callable[[PyTree, Array, Array], Array] | None = None
    users: Callable[..., Number] | None = None
    coupled: bool = False
    parameters: dict[str, np.ndarray] | None = None
    factor: float = 1.0
    arrange: Callable[[PyTree, Numbers], tuple[PyTree, Numbers]] | None = None

    @property
    def index_name(self) -> str:
        """Of a ranking, whose score is 1 less an index such as the AUC."""
        return self.name.removeprefix("1 - ")

    def added(self, y: PyTree, z: Numbers, train: Numbers, held: Numbers) -> Numbers:
        """What the held-out weights add to a coupled loss's total, over their sum. y and z cover all rows."""
        y, z, (train, held) = _padded(y, z, (train, held), storage.padded_shape(len(held), 1)[0])
        y = self.loss._narrowed(self.loss._read(y)) if isinstance(self.loss, Cox) else y
        return self.factor * fetch(_added(floats_as_arrays(self.loss), y, z, train, held))

    def each_row(self, y: PyTree, z: Numbers) -> Numbers:
        return fetch(_each_row(floats_as_arrays(self), y, z))

    def __call__(self, y: PyTree, z: Numbers, weights: Numbers) -> Numbers:
        if self.users is not None:
            return _ask(self.users, y, z, weights)
        y, z = self.arrange(y, z) if self.arrange else (y, z)
        metric, weights = floats_as_arrays(self._replace(arrange=None)), weights / weights.max()
        if self.of_fold is None and len(weights) <= MAX_TILES * TILE_ROWS and is_on_host(metric, y, z, weights):
            return _in_tiles(metric, y, np.asarray(z), np.asarray(weights))
        return fetch(_score(metric, *_padded(y, z, weights, storage.padded_shape(len(weights), 1)[0])))


def _padded(y: PyTree, z: Numbers, weights: Tree, count: int) -> tuple[PyTree, Numbers, Tree]:
    """With `count` rows, so that folds of unequal size share one program. The new ones have no weight."""
    rows, is_real = np.minimum(np.arange(count), z.shape[1] - 1), np.arange(count) < z.shape[1]
    weights = jax.tree.map(lambda leaf: leaf[rows] * is_real, weights)
    return jax.tree.map(lambda leaf: leaf[rows], y), z.take(rows, axis=1), weights


def _in_tiles(metric: Metric, y: PyTree, z: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The weighted mean of the rows' scores, from programs of one shape."""
    n_lams, scores = len(z), []
    y, padded_z, weights = _padded(y, z, weights, -(-len(weights) // TILE_ROWS) * TILE_ROWS)
    tiles = [slice(first, first + TILE_ROWS) for first in range(0, len(weights), TILE_ROWS)]
    for first in range(0, n_lams, TILE_LAMS):
        lams = np.minimum(first + np.arange(TILE_LAMS), n_lams - 1)
        of_lams = metric._replace(parameters=take_lanes(metric.parameters, lams))
        of_tiles = [_each_row(of_lams, take_lanes(y, rows), padded_z[lams, rows]) for rows in tiles]
        scores.append(np.where(weights > 0, np.hstack(fetch(of_tiles)), 0) @ weights)
    return np.concatenate(scores)[:n_lams] / weights.sum()


@compiled
def _each_row(metric: Metric, y: PyTree, z: Array) -> Array:
    assert metric.of_rows is not None
    loss: Any = metric.loss
    if metric.of_rows is _losses and loss.fitted:
        ones = jnp.ones(z.shape[1], z.dtype)
        scores = jax.vmap(lambda fitted, z: Risk(loss._with_parameters(fitted), y, ones, 0 * ones).samples(z))(
            metric.parameters, z
        )
    else:
        scores = metric.of_rows(loss, y, z)
    return jnp.where(jnp.isfinite(z).reshape(*z.shape[:2], -1).all(axis=-1), metric.factor * scores, jnp.nan)


@compiled
def _score(metric: Metric, y: PyTree, z: Array, weights: Weights) -> Array:
    weights = weights.astype(z.dtype)
    if metric.of_fold is None:
        return jnp.where(weights > 0, _each_row(metric, y, z), 0) @ weights / weights.sum()
    return jnp.where(jnp.isfinite(z).reshape(len(z), -1).all(axis=1), metric.of_fold(y, z, weights), jnp.nan)


@compiled
def _added(loss: Loss, y: PyTree, z: Array, train: Array, held: Array) -> Array:
    def totals(weights: Weights) -> Array:
        return jax.lax.map(risk_of(loss, y, (weights / held.sum()).astype(z.dtype), jnp.zeros((), z.dtype)), z)

    return jnp.where(
        jnp.isfinite(z).all(axis=1), jnp.subtract(*jax.lax.map(totals, jnp.stack([train + held, train]))), jnp.nan
    )


def read_metric(metric: MetricLike | None, loss: Loss, data: Data) -> Metric:
    watch.refresh(metric)
    if isinstance(metric, str) and metric == "deviance":
        return read_metric("loss", half_deviance(loss), data)._replace(name="deviance", factor=2.0)
    if isinstance(metric, Loss) and metric.fitted:
        raise ValueError("a loss with parameters to fit is no metric; metric='loss' uses those of each fold's fit")
    if isinstance(loss, Ordinal) and not (
        metric in (None, "loss") if isinstance(metric, str | None) else not isinstance(metric, Loss)
    ):
        raise ValueError("under Ordinal, z means nothing without its thresholds; use metric='loss' or a function")
    if isinstance(loss, Coupled) and (metric is None or (isinstance(metric, str) and metric == "loss")):
        return Metric("loss", loss, coupled=True)
    if isinstance(metric, Coupled):
        return Metric(f"{type(metric).__name__} loss", metric, coupled=True)
    if isinstance(loss, Binomial) and isinstance(metric, Logistic):
        metric = "loss"
    if isinstance(loss, Binomial) and isinstance(metric, Loss) and is_binary(metric):
        return Metric(f"{type(metric).__name__} loss", metric, _losses_of_trials)
    if isinstance(metric, Loss):
        if isinstance(loss, Cox):
            raise ValueError(f"the metric {type(metric).__name__} does not take the (time, event) of Cox")
        if (metric.margin and not data.labels) or (metric.outputs is None) != (loss.outputs is None):
            raise ValueError(f"the metric {type(metric).__name__} does not take the y and z of {type(loss).__name__}")
        return Metric(f"{type(metric).__name__} loss", metric, _losses)
    if callable(metric):
        return Metric(getattr(metric, "__name__", "metric"), users=metric)
    named = {
        "loss": Metric("loss", loss, _losses),
        "squared_error": Metric("squared error", loss, _squared_errors),
        "absolute_error": Metric("absolute error", loss, _absolute_errors),
        "zero_one": Metric("0/1 error", of_rows=_mistakes),
        "auc": Metric("1 - AUC", of_fold=_auc_shortfall),
        "concordance": Metric("1 - concordance", of_fold=discordance),
    }
    if metric is None:
        metric = "zero_one" if isinstance(loss, HardMargin) else "loss"  # which is infinite inside the margin
    if not isinstance(metric, str) or metric not in named:
        raise ValueError(
            f"metric must be one of {[*named, 'deviance']} or a function (y, z, sample_weight), not {metric!r}"
        )
    if metric in ("zero_one", "auc") and not (data.labels or isinstance(loss, Binomial)):
        raise ValueError(f"the metric {metric!r} needs a loss for classes, such as Logistic or Custom(margin=True)")
    if metric == "concordance":
        return named[metric]._replace(arrange=as_times_and_hazards(loss, data))
    if metric.endswith("_error") and not data.labels and getattr(data.y, "size", None) != data.offset.size:
        raise ValueError(f"the metric {metric!r} needs one number in y for each prediction")
    return named[metric]


def _ask(metric: Callable[..., Number], y: PyTree, z: Numbers, weights: Numbers) -> Numbers:
    by_name = "sample_weight" in inspect.signature(metric).parameters  # as scikit-learn's metrics want it

    def score(at_lam: Numbers) -> Numbers:
        value = metric(y, at_lam, sample_weight=weights) if by_name else metric(y, at_lam, weights)
        if np.size(value) != 1:
            raise ValueError(f"metric(y, z, sample_weight) must give one number, but gave shape {np.shape(value)}")
        return np.reshape(value, ())

    if is_traced(z):
        return jax.vmap(lambda at_lam: jnp.where(jnp.isfinite(at_lam).all(), score(at_lam), jnp.nan))(z)
    return np.array([score(at_lam) if np.isfinite(at_lam).all() else np.nan for at_lam in z], float)


def _losses(loss: Loss, y: PyTree, z: Array) -> Array:
    risk = risk_of(loss, y, jnp.ones(z.shape[1], z.dtype), jnp.zeros((), z.dtype))
    return risk.samples(z.mT if loss.outputs else z)


def _losses_of_trials(loss: Loss, y: Array, z: Array) -> Array:
    """The mean loss over each row's trials, where y is the share of trials with the label +1."""
    return y * _losses(loss, jnp.ones_like(y), z) + (1 - y) * _losses(loss, -jnp.ones_like(y), z)


def _squared_errors(loss: Loss, y: Array, z: Array) -> Array:
    return jnp.square(_errors(loss, y, z)).sum(axis=-1)


def _absolute_errors(loss: Loss, y: Array, z: Array) -> Array:
    return jnp.abs(_errors(loss, y, z)).sum(axis=-1)


def _errors(loss: Loss, y: Array, z: Array) -> Array:
    """The errors, with a last axis of outputs. As in glmnet, they are in the mean or in each class's probability."""
    link = link_of(loss)
    mean = response(link, z) if link in LINKS else z
    if link == "softmax" and y.ndim == 1:
        return mean - (y[:, None] == np.arange(z.shape[-1]))
    if link in PROBABILITIES:
        return (mean - _positive_share(y, z))[..., None].repeat(2, axis=-1)
    return (mean - y.reshape(z.shape[1:])).reshape(*z.shape[:2], -1)


def _mistakes(loss: None, y: Array, z: Array) -> Array:
    """A tie goes to the first class, as in a classifier's `predict`."""
    return (abs((z > 0) - _positive_share(y, z)) if z.ndim == 2 else z.argmax(axis=-1) != y).astype(z.dtype)


def _positive_share(y: Array, z: Array) -> Array:
    """The share of the positive class, from a label of -1 or +1 or from a proportion."""
    return jnp.maximum(y.astype(z.dtype), 0)


def _auc_shortfall(y: Array, z: Array, weights: Weights) -> Array:
    """1 - AUC. With more than two classes, the mean of each class against the rest. NaN if a class is missing."""
    if z.ndim == 3:
        members = y == jnp.arange(z.shape[-1])[:, None]
        return jax.vmap(_auc_shortfall, (0, 2, None))(members, jax.nn.log_softmax(z), weights).mean(axis=0)
    positive, negative = weights * _positive_share(y, z), weights * (1 - _positive_share(y, z))

    def misordered(z: Array) -> Array:
        ups, downs = (jnp.zeros_like(mass).at[ranks_of(z)].add(mass) for mass in (positive, negative))
        return downs @ (jnp.cumsum(ups) - ups / 2)  # a tie counts half

    return jax.vmap(misordered)(z) / (positive.sum() * negative.sum())
