"""Every built-in loss and penalty, written again in cvxpy. The coefficients are always a matrix there."""

from typing import NamedTuple

import cvxpy as cp
import jax.numpy as jnp
import numpy as np
from scipy import stats

from jaxlearn import losses, penalties
from tests import oracles
from tests.oracles import P

LABELS = np.array([2, 0, 2, 1, 0, 2])
MEMBERS = [np.flatnonzero(label == LABELS) for label in range(3)]
LINKS = np.array([1.0, 2.0, 0.0, 1.0, 0.5])
DIFFERENCES = np.diff(np.eye(P), 2, axis=0)


def group_norms(w, weights=None):
    weights = [len(group) ** 0.5 for group in MEMBERS] if weights is None else weights
    return sum(weight * cp.norm(w[group], "fro") for weight, group in zip(weights, MEMBERS, strict=True))


def sorted_norm(w):
    weights = stats.norm.ppf(1 - 0.1 * np.arange(1, w.size + 1) / (2 * w.size))
    return cp.dotsort(cp.abs(cp.vec(w, "C")), weights)


def variation(w, links=1.0):
    return cp.sum((links * np.ones(P - 1)) @ cp.abs(cp.diff(w)))


def l1(w):
    return cp.sum(cp.abs(w))


def l2(w):
    return cp.sum_squares(w) / 2


class _Nuclear(penalties.Nuclear):
    def _matrix(self, w):
        return w if w.size > P else w.reshape(2, 3)


class Term(NamedTuple):
    ours: object
    cvx: object = None  # None if it is not convex
    positive: bool = False
    zero_sum: bool = False


GROUPS, SIGNS = penalties.GroupLasso(LABELS), penalties.Box(lower=0)
CURVATURE = penalties.Quadratic(DIFFERENCES.T @ DIFFERENCES)
PENALTIES = {
    "L2": Term(penalties.L2(), l2),
    "L1": Term(penalties.L1(), l1),
    "ElasticNet": Term(penalties.ElasticNet(0.3), lambda w: 0.3 * l1(w) + 0.7 * l2(w)),
    "GroupLasso": Term(GROUPS, group_norms),
    "SparseGroupLasso": Term(penalties.SparseGroupLasso(LABELS, 0.4), lambda w: 0.4 * l1(w) + 0.6 * group_norms(w)),
    "SLOPE": Term(penalties.SLOPE(), sorted_norm),
    "FusedLasso": Term(penalties.FusedLasso(), variation),
    "Quadratic": Term(CURVATURE, lambda w: l2(DIFFERENCES @ w)),
    "MCP": Term(penalties.MCP()),
    "SCAD": Term(penalties.SCAD()),
    "a plain function": Term(lambda w: jnp.sum(w**4), lambda w: cp.sum(w**4)),
    "Generalized": Term(penalties.Generalized(DIFFERENCES), lambda w: l1(DIFFERENCES @ w)),
    "LinearConstraint": Term(penalties.L1() + penalties.LinearConstraint(np.ones(P), 0, 0), l1, zero_sum=True),
    "Nuclear": Term(_Nuclear(), lambda w: cp.normNuc(w if w.shape[1] > 1 else cp.reshape(w, (2, 3), "C"))),
}
SUMS = {
    "a free group": Term(penalties.GroupLasso(MEMBERS, [1, 0, 2]), lambda w: group_norms(w, [1, 0, 2])),
    "groups and ridge": Term(2 * GROUPS + penalties.L2(), lambda w: 2 * group_norms(w) + l2(w)),
    "positive groups": Term(
        GROUPS + penalties.L1(oracles.WEIGHTS) + SIGNS,
        lambda w: group_norms(w) + cp.sum(oracles.WEIGHTS @ cp.abs(w)),
        True,
    ),
    "sorted net": Term(penalties.SLOPE() + penalties.ElasticNet(), lambda w: sorted_norm(w) + (l1(w) + l2(w)) / 2),
    "positive sorted": Term(penalties.SLOPE() + SIGNS, sorted_norm, True),
    "broken chain": Term(penalties.FusedLasso(LINKS), lambda w: variation(w, LINKS)),
    "sparse fused": Term(penalties.FusedLasso() + 0.3 * penalties.L1(), lambda w: variation(w) + 0.3 * l1(w)),
    "positive fused ridge": Term(penalties.FusedLasso() + penalties.L2() + SIGNS, lambda w: variation(w) + l2(w), True),
    "smooth lasso": Term(3 * CURVATURE + penalties.L1(), lambda w: 3 * l2(DIFFERENCES @ w) + l1(w)),
}


def survival(seed=0, n=oracles.N, p=P):
    """Times with many ties."""
    (X, signal), rng = oracles.table(seed, n, p), np.random.default_rng(seed + 1)
    return X, (np.ceil(2 * np.log1p(5 * rng.exponential(np.exp(-signal / 2)))), rng.random(n) < 0.7)


def partial_likelihood(y, z, weights, efron=True):
    total, (time, event) = 0, y
    for moment in np.unique(time[event & (weights > 0)]):
        tied, at_risk = (time == moment) & event & (weights > 0), (time >= moment) & (weights > 0)
        count, mass = tied.sum(), weights[tied].sum()
        for gone in np.arange(count) / count * efron:
            shares = (weights * (1 - gone * tied))[at_risk] / (mass * (1 - gone))
            total += mass / count * cp.log_sum_exp(z[at_risk, 0] + np.log(shares))
        total -= weights[tied] @ z[tied, 0]
    return total


class Model(NamedTuple):
    ours: object
    cvx: object  # of y, z and weights that sum to 1
    data: object
    outputs: int = 0


def _of_rows(loss, formula, data):
    return Model(loss, lambda y, z, weights: weights @ formula(y, z[:, 0]), data)


def _of_case(case):
    return _of_rows(case.ours, case.cvx, lambda: oracles.table(labels=case.labels))


def _positive():
    X, signal = oracles.table()
    return X, np.ceil(np.exp(signal / 2))


def _overlapping():
    """Separable classes leave a bounded penalty no minimum."""
    X, y = oracles.table(labels=True)
    return X, np.where(np.arange(len(y)) % 6, y, -y)


def _two_columns():
    X, y = oracles.table()
    return X, np.c_[y, X[:, 2] - y + oracles.table(1)[1]]


def _softmax(y, z, weights):
    return weights @ (cp.log_sum_exp(z, axis=1) - z[np.arange(len(y)), y])


THRESHOLDS = cp.Variable(2)


def _shares():
    X, y = oracles.table()
    return X, np.clip(np.round(y) / 4 + 0.5, 0, 1)


def _proportional_odds(y, z, weights):
    (low, high), z = THRESHOLDS, z[:, 0]
    tails = cp.multiply(y > 0, cp.logistic(low * (y == 1) + high * (y == 2) - z))
    tails += cp.multiply(y < 2, cp.logistic(z - low * (y == 0) - high * (y == 1)))
    return weights @ tails - weights @ (y == 1) * cp.log(1 - cp.exp(low - high))


LOSSES = {
    "Squared": _of_case(oracles.LOSSES["squared"]),
    "Huber": _of_case(oracles.LOSSES["huber"]),
    "Logistic": _of_case(oracles.LOSSES["logistic"])._replace(data=_overlapping),
    "Binomial": _of_rows(
        losses.Binomial(), lambda y, z: cp.logistic(z) - cp.multiply(y, z) - cp.entr(y) - cp.entr(1 - y), _shares
    ),
    "SquaredHinge": _of_case(oracles.LOSSES["squared_hinge"]),
    "Poisson": _of_rows(losses.Poisson(), lambda y, z: cp.exp(z) - y - cp.multiply(y, z - np.log(y)), _positive),
    "Gamma": _of_rows(losses.Gamma(), lambda y, z: z - np.log(y) + cp.multiply(y, cp.exp(-z)) - 1, _positive),
    "Tweedie": _of_rows(
        losses.Tweedie(1.5), lambda y, z: 2 * cp.multiply(y, cp.exp(-z / 2)) + 2 * cp.exp(z / 2) - 4 * y**0.5, _positive
    ),
    "Multinomial": Model(losses.Multinomial(), _softmax, oracles.classes, 3),
    "several outputs": Model(losses.Squared(), lambda y, z, v: cp.sum(v @ cp.square(y - z)) / 2, _two_columns, 2),
    "Cox": Model(losses.Cox(), partial_likelihood, survival),
    "Absolute": _of_case(oracles.KINKS["absolute"]),
    "Pinball": _of_case(oracles.KINKS["pinball"]),
    "EpsilonInsensitive": _of_case(oracles.KINKS["tube"]),
    "Hinge": _of_case(oracles.KINKS["hinge"]),
    "Custom": _of_case(oracles.LOSSES["custom"]),
    "a plain function": _of_case(oracles.LOSSES["bare"]),
    "NegativeBinomial": _of_rows(losses.NegativeBinomial(0.5), oracles.cvx_negative_binomial, _positive),
    "Ordinal": Model(losses.Ordinal(), _proportional_odds, oracles.classes),
    "a convex function with kinks": _of_case(oracles.Case(oracles.BENT, oracles.cvx_bent)),
}


class Reference:
    """A pair on some data."""

    def __init__(self, model, term, X, y, weights, offset):
        outputs, self.term = max(model.outputs, 1), term
        self.w, self.b = cp.Variable((X.shape[1], outputs)), cp.Variable((1, outputs))
        z = X @ self.w + np.ones((len(X), 1)) @ self.b + np.reshape(np.asarray(offset), (len(X), -1))
        self.risk = model.cvx(y, z, weights / weights.sum())

    def minimum(self, lam, penalty=None):
        objective = self.risk + lam * (penalty or self.term.cvx)(self.w)
        problem = cp.Problem(
            cp.Minimize(objective), [self.w >= 0] * self.term.positive + [cp.sum(self.w, 0) == 0] * self.term.zero_sum
        )
        return problem.solve(solver="CLARABEL", canon_backend="SCIPY")

    def value(self, fit, penalty=None):
        self.w.value = np.array(fit.coef).reshape(self.w.shape)
        self.b.value = np.array(fit.intercept).reshape(self.b.shape)
        THRESHOLDS.value = (fit.loss_parameters or {}).get("thresholds")
        return float((self.risk + float(fit.lam) * (penalty or self.term.cvx)(self.w)).value)


def folded_slope(name, size, lam):
    """The derivative of MCP or SCAD at its default gamma."""
    if name == "MCP":
        return np.maximum(lam - size / 3, 0)
    return np.where(size <= lam, lam, np.maximum(3.7 * lam - size, 0) / 2.7)
