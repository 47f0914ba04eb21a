import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, overload

import equinox as eqx
import numpy as np

from jaxlearn import migrations
from jaxlearn.annotations import ArrayLike, TableLike
from jaxlearn.numerics.tracing import is_printable, namespace
from jaxlearn.numerics.trees import replace
from jaxlearn.results.archive import contents_of, write_file
from jaxlearn.results.base import describe_statuses
from jaxlearn.results.fit import Fit
from jaxlearn.results.path import Path
from jaxlearn.results.plots.axes import label_scores, lambda_axes
from jaxlearn.status import Status

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from pandas import DataFrame

SAVED = "scores", "mean", "se", "predictions", "status"
FAR_APART = 100  # a ratio of the columns' scales
Fold = tuple[np.ndarray, np.ndarray]  # the training rows and the held-out rows


class SingleRows(eqx.Module, Sequence[Fold]):
    """Folds that each hold one of `rows` out. Their pairs are made on demand, since together they are n^2 numbers."""

    rows: np.ndarray
    held: np.ndarray

    def __len__(self) -> int:
        return len(self.held)

    @overload
    def __getitem__(self, index: int) -> Fold: ...
    @overload
    def __getitem__(self, index: slice) -> "SingleRows": ...

    def __getitem__(self, index: int | slice) -> "Fold | SingleRows":
        if isinstance(index, slice):
            return SingleRows(self.rows, self.held[index])
        return self.rows[self.rows != self.held[index]], self.held[[index]]


class CrossValidation(eqx.Module):
    """The result of `cross_validate`. Arrays over lambdas are in the order of `lams`.

    Attributes:
        folds: the pairs of (train, test) rows, which `cv=` takes again.
        scores: of shape (folds, lambdas). Lower is better.
        mean, se: over the folds, each weighted by its held-out weight. With one fold, `se` is NaN.
        lam_min: the largest lam with the lowest mean. A mean that is NaN never wins. Under AUC and concordance the
            held-out loss breaks ties, here and in `lam_1se`.
        lam_1se: the largest lam whose mean is within one standard error of that lowest.
        path: on all rows. `best` is its fit at `lam_min`, and `best_1se` its fit at `lam_1se`.
        predictions: each row's z from the fit that held it out, shaped as `path.predict` gives them. It is the mean for
            a row that several folds held out, and NaN for one that none did.
        status: of each fold's fit, of shape (folds, lambdas).
        converged: for each lambda, whether the fit on all rows and every fold's fit converged.
        metric: the name of the score.
        approximate: the held-out predictions are estimates of what refits would give.
        scale_ratio: the largest standard deviation of a penalized column over the smallest, on a sample of a large
            table's rows. NaN with `standardize`, under a trace, and for an X that is not on one host.

    >>> import jaxlearn as jl
    >>> ridge = jl.Objective(jl.losses.Squared(), jl.penalties.L2())
    >>> cv = jl.cross_validate(ridge, [[0.0], [1.0], [2.0], [3.0]], [1.0, 3.0, 5.0, 7.0], [10.0, 0.0], cv="loo")
    >>> float(cv.lam_min), cv.predictions[1].round(6).tolist(), cv.approximate
    (0.0, [1.0, 3.0, 5.0, 7.0], False)
    """

    path: Path
    folds: Sequence[Fold]
    scores: np.ndarray
    mean: np.ndarray
    se: np.ndarray
    best: Fit
    best_1se: Fit
    predictions: np.ndarray
    status: np.ndarray
    metric: str = eqx.field(static=True)
    approximate: bool = eqx.field(static=True)
    scale_ratio: float = np.float64(np.nan)

    __setstate__ = migrations.restore

    @classmethod
    def of(
        cls,
        path: Path,
        folds: Sequence[Fold],
        scores: np.ndarray,
        weights: np.ndarray,
        status: np.ndarray,
        predictions: np.ndarray,
        metric: str,
        approximate: bool,
        losses: np.ndarray | None = None,
    ) -> "CrossValidation":
        """Summarize the scores. `losses` are shaped like them, and choose among the lambdas that tie for the best."""
        xp = namespace(scores)
        mean, se = _mean_and_error(scores, weights)
        if xp is np and not np.any(mean < np.inf):
            raise ValueError(f"no lambda has a finite held-out {metric} in every fold. {path.message}.")

        def largest_of(eligible: np.ndarray) -> int:
            return xp.argmax(xp.where(eligible, path.lams, -1))

        lowest = xp.nanmin(mean)  # error rates often tie, so means within rounding of this one count as equal
        tied = mean <= lowest + 4 * np.finfo(mean.dtype).eps * xp.nan_to_num(abs(lowest))
        tie_breakers = xp.zeros_like(scores) if losses is None else losses
        loss, loss_se = xp.nan_to_num(xp.array(_mean_and_error(tie_breakers, weights)))
        best = largest_of(tied & (loss <= xp.where(tied, loss, np.inf).min()))
        is_near = (mean <= mean[best] + xp.nan_to_num(se[best])) & (~tied | (loss - loss[best] <= loss_se[best]))
        return cls(
            path=path,
            folds=folds,
            scores=scores,
            mean=mean,
            se=se,
            best=path[best],
            best_1se=path[largest_of(is_near)],
            predictions=predictions,
            status=status,
            metric=metric,
            approximate=approximate,
        )

    def _places(self) -> list[int]:
        """The indices of `best` and `best_1se` in the path."""
        return [int(np.argmax(self.lams == lam)) for lam in (self.lam_min, self.lam_1se)]

    def _with_path(self, path: Path) -> "CrossValidation":
        """The same fits, with other statistics."""
        if path is self.path:
            return self
        best, best_1se = self._places()
        return replace(self, path=path, best=path[best], best_1se=path[best_1se])

    @property
    def lams(self) -> np.ndarray:
        return self.path.lams

    @property
    def lam_min(self) -> np.ndarray:
        return self.best.lam

    @property
    def lam_1se(self) -> np.ndarray:
        return self.best_1se.lam

    @property
    def converged(self) -> np.ndarray:
        return self.path.converged & (self.status == Status.CONVERGED.value).all(axis=0)

    def predict(
        self, X: TableLike, offset: ArrayLike | None = None, *, kind: str = "link", lam: float | str = "min"
    ) -> np.ndarray:
        """As `Fit.predict`, by the fit on all rows at `lam`: "min", "1se" or a number."""
        if isinstance(lam, str) and lam not in ("min", "1se"):
            raise ValueError(f"lam must be a number, 'min' or '1se', but got {lam!r}")
        fit = (self.best if lam == "min" else self.best_1se) if isinstance(lam, str) else self.path.at(lam)
        return fit.predict(X, offset, kind=kind)

    def without_data(self) -> "CrossValidation":
        """As `Fit.without_data`."""
        return self._with_path(self.path.without_data())

    def save(self, file: str | os.PathLike[str]) -> None:
        """As `Fit.save`."""
        if np.ndim(self.scores) != 2:
            raise ValueError("these results came from vmap; save one at a time")
        header, arrays = contents_of(self.path)
        about = {"metric": self.metric, "approximate": bool(self.approximate), "chosen": self._places()}
        arrays |= {f"cv_{name}": np.asarray(getattr(self, name)) for name in (*SAVED, "scale_ratio")}
        if isinstance(self.folds, SingleRows):
            arrays |= {"fold_rows": np.asarray(self.folds.rows), "fold_held": np.asarray(self.folds.held)}
        else:
            parts = [np.asarray(part) for fold in self.folds for part in fold]
            arrays |= {"fold_rows": np.concatenate(parts), "fold_sizes": np.array(list(map(len, parts)))}
        write_file(file, header | about | {"kind": "CrossValidation"}, arrays)

    def _score_name(self) -> str:
        return f"{'approximate ' * self.approximate}held-out {self.metric}"

    def to_frame(self) -> "DataFrame":
        """One row per lambda: its mean score, standard error, size and convergence. Needs pandas."""
        import pandas as pd

        columns = {"lam": self.lams, "mean": self.mean, "se": self.se, "n_nonzero": self.path._n_nonzero()}
        marks = {"is_min": self.lams == self.lam_min, "is_1se": self.lams == self.lam_1se}
        return pd.DataFrame(columns | {"converged": self.converged} | marks)

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the mean score and its standard error against lambda, and mark both choices. Needs matplotlib."""
        ax, order = lambda_axes(self.lams, ax), np.argsort(-self.lams, kind="stable")
        lams, mean, se = self.lams[order], self.mean[order], self.se[order]
        (line,) = ax.plot(lams, mean, marker="o", markersize=2.5, linewidth=1.2, label="mean")
        ax.fill_between(lams, mean - se, mean + se, color=line.get_color(), alpha=0.2, lw=0, label="± 1 standard error")
        for rule, fit, style in ("min", self.best, "--"), ("1se", self.best_1se, ":"):
            label = rf"$\lambda_\mathrm{{{rule}}}$ = {float(fit.lam):.3g}, {fit._n_nonzero()} not zero"
            ax.axvline(float(fit.lam), color="0.25", linestyle=style, linewidth=1.1, label=label, clip_on=False)
        return label_scores(ax, self._score_name(), lams[~self.converged[order]])

    def __repr__(self) -> str:
        if not is_printable(self, self.scores):
            return eqx.tree_pformat(self)
        # If `cv="loo"` made no refits, the folds' statuses are copies of the path's, and are not counted again.
        are_copies = isinstance(self.folds, SingleRows) and (self.status == self.path.status).all()
        statuses = describe_statuses(self.path.status if are_copies else np.vstack([self.path.status, self.status]))
        lines = [f"CrossValidation over {len(self.folds)} folds and {len(self.lams)} lambdas: {statuses}"]
        lines.append(f"  {'':8} {'lam':>10} {'nonzero':>8}  {self._score_name()}")
        for name, i in zip(("lam_min", "lam_1se"), self._places(), strict=True):
            score = f"{self.mean[i]:.5g} +- {self.se[i]:.2g}"
            lines.append(f"  {name:8} {self.lams[i]:>10.4g} {self.path._n_nonzero()[i]:>8}  {score}")
        return "\n".join(lines + self._notes())

    def _is_last_scored(self) -> bool:
        """Whether there are lambdas below `lam_min`, and none of them has a score."""
        below = np.asarray(self.mean)[np.asarray(self.lams < self.lam_min)]
        return bool(below.size and np.isnan(below).all())

    def _notes(self) -> list[str]:
        """Signs that other settings would give a better model."""
        notes, lams = [], np.asarray(self.lams)
        if len(lams) > 1 and 0 < self.lam_min == lams.min():
            notes.append(
                "lam_min is the grid's last and smallest, so a smaller one may be better: lower lam_min_ratio or lams"
            )
        elif self._is_last_scored():
            notes.append("lam_min is the last that has a score, so a smaller one may be better")
        elif lams.min() < self.lam_min == lams.max() and self.best._n_nonzero():
            notes.append("lam_min is the grid's largest, so a larger one may be better: pass larger lams")
        if self.scale_ratio >= FAR_APART:
            notes.append(
                f"the columns' scales differ {self.scale_ratio:,.0f}-fold, so the penalty treats them unequally: "
                "consider standardize=True"
            )
        return [f"  note: {note}" for note in notes]


def _mean_and_error(scores: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The weighted mean over the folds, and its standard error. A fold with no score at all is left out."""
    xp = namespace(scores, weights)
    scored = ~xp.isnan(scores).all(axis=1, keepdims=True)
    with np.errstate(all="ignore"):
        shares = scored * weights[:, None] / (scored * weights[:, None]).sum()
        counted = xp.where(scored, scores, 0)
        mean = (shares * counted).sum(axis=0)  # not a matrix product, whose rounding could break ties between lambdas
        unit = abs(counted).max(axis=0, initial=np.finfo(counted.dtype).tiny)
        return mean, unit * xp.sqrt((shares * ((counted - mean) / unit) ** 2).sum(axis=0) / (scored.sum() - 1.0))
