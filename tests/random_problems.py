"""Small convex problems with the quirks of real tables, and a judge of their certificates that shares no code with us.

Any point bounds the minimum from above. So a poor oracle can miss a false certificate, but cannot invent one.
"""

import contextlib
import warnings
from typing import NamedTuple

import cvxpy as cp
import jax
import numpy as np
from hypothesis import strategies as st
from scipy import optimize, sparse, stats

import jaxlearn as jl
from jaxlearn import kernels, losses, penalties
from tests import oracles

LOSSES = {name: oracles.LOSSES[name] for name in ("squared", "logistic", "huber", "squared_hinge", "custom")}
LOSSES |= oracles.KINKS
LOSSES["poisson"] = oracles.Case(
    losses.Poisson(), lambda y, z: cp.exp(z) - cp.multiply(y, z) + y * (np.log(np.maximum(y, 1)) - 1)
)
LOSSES["negative binomial"] = oracles.Case(losses.NegativeBinomial(0.5), oracles.cvx_negative_binomial)
LOSSES["own kinks"] = oracles.Case(oracles.BENT, oracles.cvx_bent)
LOSSES["fitted scale"] = oracles.Case(oracles.SCALED_HUBER, None)
ROBUST = {"huber", "absolute", "tube", "pinball", "own kinks"}
COUNTS = {"poisson", "negative binomial"}
NO_KERNEL = {"own kinks"}
GAMMA = 0.1


def _ranks(p):
    return np.r_[3.0, 2.0, np.ones(p - 2)]


def _first_free(p):
    return 1.0 * (np.arange(p) > 1)


def _differences(p, order):
    return np.diff(np.eye(p), order, axis=0)


def _windows(p):
    return [list(range(first, min(first + 3, p))) for first in range(0, p - 1, 2)]


def _latent(w):
    parts = [cp.Variable(len(window)) for window in _windows(w.size)]
    total = sum(np.eye(w.size)[:, window] @ part for window, part in zip(_windows(w.size), parts, strict=True))
    return sum(map(cp.norm, parts)), [total == w]


def _times(X, w):
    return X @ w


PENALTIES = {  # of the number of features, and in cvxpy
    "none": (lambda p: None, lambda w: 0 * cp.sum(w)),
    "lasso": (lambda p: penalties.L1(), cp.norm1),
    "ridge": (lambda p: penalties.L2(), lambda w: cp.sum_squares(w) / 2),
    "kernel": (lambda p: penalties.L2(), lambda w: cp.sum_squares(w) / 2),
    "free lasso": (lambda p: penalties.L1(_first_free(p)), lambda w: cp.norm1(w[2:])),
    "groups": (lambda p: penalties.GroupLasso(2, 1.0), lambda w: cp.sum(cp.norm(cp.reshape(w, (2, -1), "F"), axis=0))),
    "sorted": (
        lambda p: penalties.SLOPE(_ranks(p)),
        lambda w: cp.norm1(w) + cp.max(cp.abs(w)) + cp.sum_largest(cp.abs(w), 2),
    ),
    "fused": (lambda p: penalties.FusedLasso(), cp.tv),
    "own lasso": (lambda p: oracles.OWN_LASSO, cp.norm1),
    "trend": (lambda p: penalties.Generalized(_differences(p, 2)), lambda w: cp.norm1(cp.diff(w, 2))),
    "cubic trend": (lambda p: penalties.Generalized(_differences(p, 4)), lambda w: cp.norm1(cp.diff(w, 4))),
    "spline": (
        lambda p: penalties.Quadratic(_differences(p, 2).T @ _differences(p, 2)),
        lambda w: cp.sum_squares(cp.diff(w, 2)) / 2,
    ),
    "overlap": (
        lambda p: penalties.GroupLasso(_windows(p), 1.0, overlap="sum"),
        lambda w: sum(cp.norm(w[window]) for window in _windows(w.size)),
    ),
    "latent": (lambda p: penalties.GroupLasso(_windows(p), 1.0, overlap="latent"), _latent),
    "nuclear": (lambda p: penalties.Nuclear((2, p // 2)), lambda w: cp.normNuc(cp.reshape(w, (2, -1), "C"))),
    "two proxes": (
        lambda p: penalties.GroupLasso(2, 1.0) + penalties.FusedLasso(),
        lambda w: cp.sum(cp.norm(cp.reshape(w, (2, -1), "F"), axis=0)) + cp.tv(w),
    ),
    "zero sum": (lambda p: penalties.L1() + penalties.LinearConstraint(np.ones(p), 0, 0), cp.norm1),
    "monotone": (
        lambda p: penalties.L2() + penalties.LinearConstraint(_differences(p, 1), 0),
        lambda w: cp.sum_squares(w) / 2,
    ),
}
CONSTRAINTS = {  # in cvxpy, and a nearby point that meets them
    "zero sum": (lambda w: [cp.sum(w) == 0], lambda w: w - (abs(w) == abs(w).max()) * w.sum()),
    "monotone": (lambda w: [cp.diff(w) >= 0], np.maximum.accumulate),
}
ENTRIES = "path", "sparse path", "matrix-free path", "solve in float64", "solve in float32", "jitted path in float32"
QUIRKS = "scales", "means", "near copy", "copy", "repeated rows", "outlier", "level", "weights", "offset"


class Family(NamedTuple):
    """Its problems share their compiled code."""

    entry: str
    loss: str
    penalty: str
    shape: tuple[int, int] = (60, 6)
    is_unscaled: bool = False  # in every problem, and not only as a quirk of some

    def __str__(self):
        name = f"{self.entry}, {self.loss}, {self.penalty}, {self.shape[0]} x {self.shape[1]}"
        return name + ", unscaled" * self.is_unscaled

    @property
    def dtype(self):
        return np.float32 if "float32" in self.entry else np.float64


def families(seed, count):
    rng = np.random.default_rng(seed)
    choices = ENTRIES, list(LOSSES), list(PENALTIES), [(60, 6), (60, 6), (20, 30)], [False, False, False, True]
    drawn = (Family(*(options[rng.integers(len(options))] for options in choices)) for _ in range(2 * count + 10))
    return [
        family
        for family in drawn
        if family.penalty != "kernel" or not (family.loss in NO_KERNEL or "free" in family.entry)
    ][:count]


class Draw(NamedTuple):
    seed: int
    quirks: frozenset
    lam: float
    max_iter: int | None


DRAWS = st.builds(
    Draw,
    st.integers(0, 2**32),
    st.frozensets(st.sampled_from(QUIRKS), max_size=3),
    st.sampled_from([0.1, 0.01, 1e-3, 1e-6, 0.0]),
    st.sampled_from([None] * 5 + [2]),
)


class Problem:
    def __init__(self, family, draw):
        (n, p), rng, quirks = family.shape, np.random.default_rng(draw.seed), draw.quirks
        X, signal = oracles.table(draw.seed, n, p, correlation=rng.uniform(0, 0.8))
        if family.penalty == "spline":
            X = oracles.b_splines(stats.rankdata(X[:, 0]) / (n + 1), p)
        if "near copy" in quirks:
            X[:, -1] = X[:, 1] + 10 ** rng.uniform(-5, -2) * X[:, -1]
        if "copy" in quirks:
            X[:, -2] = X[:, 0]
        X = X + ("means" in quirks) * 10 ** rng.uniform(0, 4, p)
        X = X * 10 ** ((family.is_unscaled or "scales" in quirks) * rng.uniform(-3, 4, p))
        y = rng.poisson(np.exp(signal / 3)) + (np.arange(n) == 0) if family.loss in COUNTS else signal
        if LOSSES[family.loss].labels:
            y = np.r_[-1, 1, np.sign(signal[2:] - np.median(signal))]
        elif family.loss not in COUNTS:
            y = y + ("level" in quirks) * 10 ** rng.uniform(2, 5)
            y[2] += ("outlier" in quirks and family.loss in ROBUST) * 10 ** rng.uniform(3, 8)
        if "repeated rows" in quirks:
            X[-5:], y[-5:] = X[3:8], y[3:8]
        weights = np.r_[1, 1, 1, rng.integers(0, 5, n - 3)] if "weights" in quirks else np.ones(n)
        offset = ("offset" in quirks) * rng.standard_normal(n)
        self.family, self.max_iter, self.is_kernel = family, draw.max_iter, family.penalty == "kernel"
        lam = max(draw.lam, 1e-6) if self.is_kernel else draw.lam
        self.X, self.y, self.weights, self.offset, self.lam = (
            np.asarray(array, family.dtype).astype(float) for array in (X, y, weights, offset, lam)
        )
        self.design = self.X.astype(np.longdouble)
        if self.is_kernel:
            self.design = np.exp(-GAMMA * ((self.design[:, None] - self.design) ** 2).sum(axis=2))

    def fit(self):
        entry, loss, penalty, (_, p), _ = self.family
        kernel = kernels.RBF(GAMMA) if self.is_kernel else None
        objective = jl.Objective(LOSSES[loss].ours, PENALTIES[penalty][0](p), kernel=kernel)
        X, y, weights, offset = (
            array.astype(self.family.dtype) for array in (self.X, self.y, self.weights, self.offset)
        )
        options, lams = (
            {"sample_weight": weights, "offset": offset, "max_iter": self.max_iter},
            [30 * self.lam, self.lam],
        )
        with warnings.catch_warnings(), jax.enable_x64("float64" in entry):
            warnings.simplefilter("ignore")
            if entry.startswith("solve"):
                return jax.device_get(jl.solve(objective, jax.numpy.asarray(X), y, self.lam, **options))
            if entry.startswith("jitted"):
                return jax.device_get(jax.jit(lambda X, y: jl.path(objective, X, y, lams, **options))(X, y))[1]
            X = jl.Operator(jax.tree_util.Partial(_times, X), X.shape) if "free" in entry else X
            return jl.path(objective, sparse.csr_array(X) if "sparse" in entry else X, y, lams, **options)[1]

    def risk(self, z):
        used = self.weights > 0
        shares, y, z = self.weights[used] / self.weights.sum(), self.y[used], z[used]
        if self.family.loss != "fitted scale":
            return shares @ LOSSES[self.family.loss].cvx(y, z)
        if not z.is_constant():
            return oracles.cvx_scaled_huber(y, z, shares)

        def at(log_scale):
            r = abs(y - z.value) / np.exp(log_scale)
            return np.exp(log_scale) * (1 + shares @ np.where(r < 1.35, r**2, 2.7 * r - 1.35**2))

        return cp.Constant(optimize.minimize_scalar(at, bounds=(-40, 20), options={"xatol": 1e-9}).fun)

    def penalty(self, w):
        """With any constraints of its own variables."""
        found = PENALTIES[self.family.penalty][1](w)
        return found if isinstance(found, tuple) else (found, [])

    def penalty_at(self, w):
        size = abs(w).max() or 1
        if self.family.penalty == "latent":
            return size * oracles.solved(*self.penalty(cp.Constant(w / size)))
        return self.penalty(cp.Constant(w))[0].value

    def value(self, w, b):
        """Large means cancel in the predictions, so those are summed in extended precision."""
        image = self.design @ np.asarray(w, np.longdouble)
        penalty = w @ image / 2 if self.is_kernel else self.penalty_at(w)
        return float(self.risk(cp.Constant((image + b + self.offset).astype(float))).value + self.lam * penalty)

    def least_values(self):
        """From cvxpy on centred columns of unit scale: of the null model, and of any."""
        design, level = self.design.astype(float), np.median(self.y) * (not LOSSES[self.family.loss].labels)
        if self.is_kernel:
            values, vectors = np.linalg.eigh(design)
            to_w = vectors[:, values > 1e-9] / np.sqrt(values[values > 1e-9])
        else:
            to_w = np.diag(1 / design.std(axis=0))
        # Beyond every fit an outlier only adds a constant, so it can be pulled in.
        y, centre, found = self.y, design.mean(axis=0), []
        level *= self.family.loss not in COUNTS
        self.y = np.minimum(y - level, 1000) if self.family.loss in ROBUST else y - level
        for free in 0, 1:
            u, b = cp.Variable(to_w.shape[1]), cp.Variable()
            w = free * to_w @ u
            penalty, of_penalty = self.penalty(free * u if self.is_kernel else w)
            constraints, feasible = CONSTRAINTS.get(self.family.penalty, (lambda w: [], lambda w: w))
            z = free * ((design - centre) @ to_w) @ u + b + self.offset
            with contextlib.suppress(cp.SolverError), warnings.catch_warnings():
                warnings.simplefilter("ignore")
                cp.Problem(cp.Minimize(self.risk(z) + self.lam * penalty), of_penalty + constraints(w)).solve(
                    "CLARABEL", tol_gap_abs=1e-10, tol_gap_rel=1e-10
                )
            w = None if b.value is None else feasible(w.value)
            found.append(None if w is None else (w, b.value - centre @ w + np.longdouble(level)))
        self.y = y
        null, best = (np.inf if point is None else self.value(*point) for point in found)
        return null, min(null, best)

    def judge(self):
        """Assert that the certificate is true, and say whether the fit converged."""
        fit, (null, best) = self.fit(), self.least_values()
        w = np.asarray(fit.dual_coef if fit.coef is None else fit.coef, float)
        excess, is_single = self.value(w, float(fit.intercept)) - best, self.family.dtype == np.float32
        tol, floor = (1e-4, 2e-6 * (best + null)) if is_single else (1e-6, 1e-12 * (best + null) + 1e-10)
        if not np.isnan(fit.gap):
            assert excess <= 1.01 * fit.gap + floor
        if fit.converged and self.family.penalty in CONSTRAINTS:
            sizes = abs(w) + np.ptp(self.y) / self.X.std(axis=0)
            assert abs(CONSTRAINTS[self.family.penalty][1](w) - w).max() <= tol * sizes.max()
        if fit.converged:  # and no outlier may inflate the scale of the gap
            assert excess <= 100 * tol * min(best + null / 10, 30 + null - best) + (0 if is_single else floor)
        return bool(fit.converged)
