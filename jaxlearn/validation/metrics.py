"""Scores of held-out predictions. Lower is better."""

import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from scipy import special, stats

from jaxlearn.lanes import compiled, fetched
from jaxlearn.losses import Cox, HardMargin, Logistic, Loss, Multinomial
from jaxlearn.losses.coupled import Coupled, CoupledRisk
from jaxlearn.losses.log_link import LogLink
from jaxlearn.losses.risk import Risk, VectorRisk
from jaxlearn.paths.inputs import Data
from jaxlearn.trees import Array, PyTree, cast_floats
from jaxlearn.validation.concordance import discordance

CHUNK_ROWS = 4096


class Metric(NamedTuple):
    """Each function takes z for all lambdas, of shape (lambdas, rows) or (lambdas, rows, outputs)."""

    name: str
    of_rows: Callable[[PyTree, np.ndarray], np.ndarray] | None = None  # where the score is a mean over the rows
    of_fold: Callable[[PyTree, np.ndarray, np.ndarray], np.ndarray] | None = None
    coupled: Coupled | None = None  # whose score needs the training rows too

    def added(self, y: PyTree, z: np.ndarray, train: np.ndarray, held: np.ndarray) -> np.ndarray:
        """What the held-out weights add to a coupled loss's total, over their sum. y and z cover all rows."""
        assert self.coupled is not None
        loss, y = cast_floats((self.coupled, y), float, np)
        risk = CoupledRisk(loss, loss._prepare(y), np.stack([train + held, train])[:, None] / held.sum(), np.zeros(()))
        return np.where(np.isfinite(z).all(axis=1), np.subtract(*_totals(risk, z)), np.nan)

    def __call__(self, y: PyTree, z: np.ndarray, weights: np.ndarray) -> np.ndarray:
        if self.of_fold is not None:
            scores = self.of_fold(y, z, weights)
        else:
            assert self.of_rows is not None
            scores = self.of_rows(y, z) @ weights / weights.sum()
        return np.where(np.isfinite(z).reshape(len(z), -1).all(axis=1), scores, np.nan)


def read_metric(metric: Any, loss: Loss, data: Data) -> Metric:
    if isinstance(loss, Coupled) and (metric is None or (isinstance(metric, str) and metric == "loss")):
        return Metric("loss", coupled=loss)
    if isinstance(metric, Coupled):
        return Metric(f"{type(metric).__name__} loss", coupled=metric)
    if isinstance(metric, Loss):
        if isinstance(loss, Cox):
            raise ValueError(f"the metric {type(metric).__name__} does not take the (time, event) of Cox")
        if (metric.margin and not data.labels) or (metric.outputs is None) != (loss.outputs is None):
            raise ValueError(f"the metric {type(metric).__name__} does not take the y and z of {type(loss).__name__}")
        return Metric(f"{type(metric).__name__} loss", lambda y, z: _losses(metric, y, z))
    if callable(metric):
        return Metric(getattr(metric, "__name__", "metric"), of_fold=lambda y, z, weights: _ask(metric, y, z, weights))
    named = {
        "loss": Metric("loss", lambda y, z: _losses(loss, y, z)),
        "squared_error": Metric("squared error", lambda y, z: np.square(_errors(loss, y, z)).sum(axis=-1)),
        "absolute_error": Metric("absolute error", lambda y, z: np.abs(_errors(loss, y, z)).sum(axis=-1)),
        "zero_one": Metric("0/1 error", _mistakes),
        "auc": Metric("1 - AUC", of_fold=_auc_shortfall),
        "concordance": Metric("1 - concordance", of_fold=discordance),
    }
    if metric is None:
        metric = "zero_one" if isinstance(loss, HardMargin) else "loss"  # which is infinite inside the margin
    if not isinstance(metric, str) or metric not in named:
        raise ValueError(f"metric must be one of {list(named)} or a function (y, z, sample_weight), not {metric!r}")
    if metric in ("zero_one", "auc") and not data.labels:
        raise ValueError(f"the metric {metric!r} needs a loss for classes, such as Logistic or Custom(margin=True)")
    if metric == "concordance" and not isinstance(loss, Cox):
        raise ValueError("the metric 'concordance' needs the loss Cox")
    if metric.endswith("_error") and not data.labels and getattr(data.y, "size", None) != data.offset.size:
        raise ValueError(f"the metric {metric!r} needs one number in y for each prediction")
    return named[metric]


def _ask(metric: Callable[..., Any], y: PyTree, z: np.ndarray, weights: np.ndarray) -> np.ndarray:
    by_name = "sample_weight" in inspect.signature(metric).parameters  # as scikit-learn's metrics want it

    def score(own: np.ndarray) -> float:
        value = np.asarray(metric(y, own, sample_weight=weights) if by_name else metric(y, own, weights), float)
        if value.size != 1:
            raise ValueError(f"metric(y, z, sample_weight) must give one number, but gave shape {value.shape}")
        return value.item()

    return np.array([score(own) if np.isfinite(own).all() else np.nan for own in z])


def _losses(loss: Loss, y: PyTree, z: np.ndarray) -> np.ndarray:
    # Chunks are padded to a few sizes, so that folds of unequal size share one program.
    n, (loss, y) = z.shape[1], cast_floats((loss, y), float, np)
    size = min(max(1 << (n - 1).bit_length(), 256), CHUNK_ROWS)

    def chunk(first: int) -> np.ndarray:
        rows = np.minimum(first + np.arange(size), n - 1)
        return _chunk_losses(loss, jax.tree.map(lambda leaf: leaf[rows], y), z.take(rows, 1))[:, : n - first]

    return np.concatenate([chunk(first) for first in range(0, n, size)], axis=1)


@fetched
@compiled
def _chunk_losses(loss: Loss, y: PyTree, z: Array) -> Array:
    risk = (VectorRisk if loss.outputs else Risk)(loss, y, np.ones(z.shape[1]), 0.0)
    return risk.samples(z.mT if loss.outputs else z)


@fetched
@compiled
def _totals(risk: Risk, z: Array) -> Array:
    return risk(z)


def _errors(loss: Loss, y: np.ndarray, z: np.ndarray) -> np.ndarray:
    """With a last axis of outputs. As in glmnet, they are those of the mean, or of each class's probability."""
    if isinstance(loss, Multinomial):
        return special.softmax(z, axis=-1) - (y[:, None] == np.arange(z.shape[-1]))
    if isinstance(loss, Logistic):
        return special.expit(-y * z)[..., None].repeat(2, axis=-1)
    z = np.exp(z) if isinstance(loss, LogLink) else z
    return (z - y.reshape(z.shape[1:])).reshape(*z.shape[:2], -1)


def _mistakes(y: np.ndarray, z: np.ndarray) -> np.ndarray:
    """A tie goes to the first class, as in a classifier's `predict`."""
    return ((z > 0) != (y > 0) if z.ndim == 2 else z.argmax(axis=-1) != y).astype(float)


def _auc_shortfall(y: np.ndarray, z: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """With more than two classes, the mean of each class against the rest. NaN if a class is missing."""
    if z.ndim == 3:
        odds = special.log_softmax(z, axis=-1)
        return np.mean([_auc_shortfall(y == k, odds[..., k], weights) for k in range(z.shape[-1])], axis=0)
    positive, negative = weights * (y > 0), weights * (y <= 0)

    def misordered(ranks: np.ndarray) -> Array:
        ups, downs = np.bincount(ranks, positive), np.bincount(ranks, negative)
        return downs @ (np.cumsum(ups) - ups / 2)  # a tie counts half

    ranks = stats.rankdata(np.nan_to_num(z), "dense", axis=1).astype(int)
    return np.array([misordered(own) for own in ranks]) / (positive.sum() * negative.sum())
