"""Data, and answers that share no code with jaxlearn."""

from typing import NamedTuple

import cvxpy as cp
import jax.numpy as jnp
import numpy as np
from scipy.interpolate import BSpline

from jaxlearn import losses, penalties

N, P = 40, 6


def table(seed=0, n=N, p=P, labels=False, correlation=0.5):
    rng = np.random.default_rng(seed)
    X = np.sqrt(1 - correlation) * rng.standard_normal((n, p)) + np.sqrt(correlation) * rng.standard_normal((n, 1))
    signal = 2 * X[:, 0] - X[:, min(1, p - 1)] + 0.5 + rng.standard_normal(n)
    return X + rng.standard_normal(p), np.where(signal > 0, 1.0, -1.0) if labels else signal


def classes(seed=0, n=N, p=P):
    """Three classes of equal size that overlap."""
    X, signal = table(seed, n, p)
    return X, np.argsort(np.argsort(signal + np.random.default_rng(seed).standard_normal(n))) * 3 // n


def weights_and_offset(seed=0, n=N):
    rng = np.random.default_rng(seed + 1000)
    return rng.integers(0, 4, n) * 0.5, 0.5 * rng.standard_normal(n)


def expectile(y, z):
    return jnp.where(y > z, 0.9, 0.1) * (y - z) ** 2


def poisson(y, z):
    return jnp.exp(z) - jnp.abs(y) * z


def _cvx_expectile(y, z):
    return 0.9 * cp.square(cp.pos(y - z)) + 0.1 * cp.square(cp.neg(y - z))


def bent(y, z, knee=1.0):
    """Two kinks, and a curved piece."""
    r = y - z
    return jnp.maximum(jnp.maximum(-r + r**2 * (r < 0) / 4, r), 3 * r - 2 * knee)


def cvx_bent(y, z, knee=1.0):
    return cp.maximum(z - y + cp.square(cp.pos(z - y)) / 4, y - z, 3 * (y - z) - 2 * knee)


def cvx_negative_binomial(y, z):
    """With a dispersion of 1 / 2."""
    return cp.multiply(y + 2, cp.logistic(z - np.log(2))) - cp.multiply(y, z - np.log(2)) - np.log(y + 1)


def scaled_huber(y, z, scale):
    """Owen's, which is convex in z and the scale together."""
    r = abs(y - z) / scale
    return scale * (1 + jnp.where(r < 1.35, r**2, 2.7 * r - 1.35**2))


def cvx_scaled_huber(y, z, weights):
    scale, inner = cp.Variable(), cp.Variable(len(y))
    return scale + cp.quad_over_lin(cp.multiply(weights**0.5, inner), scale) + 2.7 * weights @ cp.abs(y - z - inner)


def soft_threshold(w, step, lam):
    return w - jnp.clip(w, -step * lam, step * lam)


def absolute_sum(w):
    return jnp.abs(w).sum()


def largest_entry(v):
    return jnp.abs(v).max()


BENT = losses.Custom(bent, convex=True, smooth=False)
SCALED_HUBER = losses.Custom(scaled_huber, convex=True, lower_bound=0.0, parameters={"scale": 1.0}, positive="scale")
OWN_LASSO = penalties.Custom(absolute_sum, prox=soft_threshold, separable=True, dual_norm=largest_entry)


def solved(objective, constraints=()):
    problem = cp.Problem(cp.Minimize(objective), list(constraints))
    return problem.solve("CLARABEL", tol_gap_abs=1e-11, tol_gap_rel=1e-11, tol_feas=1e-11, canon_backend="SCIPY")


class Case(NamedTuple):
    ours: object
    cvx: object
    labels: bool = False


LOSSES = {
    "squared": Case(losses.Squared(), lambda y, z: cp.square(y - z) / 2),
    "logistic": Case(losses.Logistic(), lambda y, z: cp.logistic(-cp.multiply(y, z)), True),
    "huber": Case(losses.Huber(0.7), lambda y, z: cp.huber(y - z, 0.7) / 2),
    "squared_hinge": Case(losses.SquaredHinge(), lambda y, z: cp.square(cp.pos(1 - cp.multiply(y, z))), True),
    "custom": Case(losses.Custom(expectile, convex=True, lower_bound=0.0), _cvx_expectile),
    "bare": Case(expectile, _cvx_expectile),
    "negative": Case(
        losses.Custom(poisson, convex=True, lower_bound=-30.0), lambda y, z: cp.exp(z) - cp.multiply(np.abs(y), z)
    ),
}

WEIGHTS = np.array([0.0, 1.0, 2.0, 0.5, 0.0, 1.0])


def group_norms(w):
    return jnp.linalg.norm(w.reshape(-1, 2), axis=1)


def group_prox(w, step, lam):
    return w * jnp.repeat(jnp.maximum(0, 1 - step * lam / group_norms(w)), 2)


def roughness(w):
    return jnp.sum(jnp.diff(w) ** 2)


GROUPS = penalties.Custom(lambda w: group_norms(w).sum(), prox=group_prox, dual_norm=lambda v: group_norms(v).max())


def _cvx_groups(w):
    return sum(cp.norm(w[j : j + 2]) for j in range(0, P, 2))


# The second entry gives the penalty and the constraints.
PENALTIES = {
    "l1": Case(penalties.L1(), lambda w: (cp.norm1(w), [])),
    "l2": Case(penalties.L2(), lambda w: (cp.sum_squares(w) / 2, [])),
    "weighted_l1": Case(penalties.L1(WEIGHTS), lambda w: (WEIGHTS @ cp.abs(w), [])),
    "weighted_l2": Case(penalties.L2(WEIGHTS), lambda w: (WEIGHTS @ cp.square(w) / 2, [])),
    "weighted_net": Case(
        penalties.ElasticNet(0.3, WEIGHTS), lambda w: (WEIGHTS @ (0.3 * cp.abs(w) + 0.35 * cp.square(w)), [])
    ),
    "box": Case(penalties.Box(-0.3, 0.8), lambda w: (0, [w >= -0.3, w <= 0.8])),
    "positive_l1": Case(2 * penalties.L1() + penalties.Box(lower=0), lambda w: (2 * cp.norm1(w), [w >= 0])),
    "capped_sum": Case(
        penalties.L1() + 0.1 * penalties.L2() + penalties.Box(upper=0.4),
        lambda w: (cp.norm1(w) + 0.05 * cp.sum_squares(w), [w <= 0.4]),
    ),
    "groups": Case(GROUPS, lambda w: (_cvx_groups(w), [])),
    "groups_and_l2": Case(GROUPS + penalties.L2(), lambda w: (_cvx_groups(w) + cp.sum_squares(w) / 2, [])),
    "l1_and_smooth": Case(penalties.L1() + roughness, lambda w: (cp.norm1(w) + cp.sum_squares(cp.diff(w)), [])),
}
WITHOUT_GAP = {"l1_and_smooth"}


class Reference:
    """One problem in cvxpy."""

    def __init__(self, loss, penalty, X, y, lam, sample_weight=None, offset=0.0, intercept=True):
        weights = np.ones(len(y)) if sample_weight is None else sample_weight
        self.w, self.b = cp.Variable(X.shape[1]), cp.Variable()
        term, constraints = PENALTIES[penalty].cvx(self.w)
        self.objective = weights / weights.sum() @ LOSSES[loss].cvx(y, X @ self.w + self.b + offset) + lam * term
        problem = cp.Problem(cp.Minimize(self.objective), constraints + ([] if intercept else [self.b == 0]))
        problem.solve(solver="CLARABEL", tol_gap_abs=1e-10, tol_gap_rel=1e-10, tol_feas=1e-10)
        self.coef, self.intercept, self.minimum = self.w.value.copy(), float(self.b.value), problem.value

    def value(self, coef, intercept):
        self.w.value, self.b.value = np.asarray(coef, float), float(intercept)
        return float(self.objective.value)


def ridge(X, y, lam):
    centred = X - X.mean(axis=0)
    stacked = np.vstack([centred, np.sqrt(len(y) * lam) * np.eye(X.shape[1])])
    coef = np.linalg.lstsq(stacked, np.r_[y - y.mean(), np.zeros(X.shape[1])])[0]
    return coef, y.mean() - X.mean(axis=0) @ coef


def lasso_kkt_error(X, y, fit):
    """The worst violation of the lasso's optimality conditions, over lam."""
    pull = X.T @ (y - fit.predict(X)) / len(y)
    return np.max(np.where(fit.coef == 0, np.abs(pull) - fit.lam, np.abs(pull - fit.lam * np.sign(fit.coef)))) / fit.lam


KINKS = {
    "hinge": Case(losses.Hinge(), lambda y, z: cp.pos(1 - cp.multiply(y, z)), True),
    "absolute": Case(losses.Absolute(), lambda y, z: cp.abs(y - z)),
    "tube": Case(losses.EpsilonInsensitive(0.4), lambda y, z: cp.pos(cp.abs(y - z) - 0.4)),
    "pinball": Case(losses.Pinball(0.8), lambda y, z: 0.8 * cp.pos(y - z) + 0.2 * cp.neg(y - z)),
}


def features_of(gram):
    """Rows whose inner products are this matrix."""
    values, vectors = np.linalg.eigh(gram)
    return vectors * np.sqrt(np.maximum(values, 0))


def ridge_minimum(case, features, y, lam, sample_weight=None, offset=0.0, intercept=True):
    """From cvxpy, the least mean loss plus lam |w|^2 / 2, and the predictions there."""
    weights = np.ones(len(y)) if sample_weight is None else sample_weight
    w, b = cp.Variable(features.shape[1]), cp.Variable()
    z = features @ w + intercept * b + offset
    problem = cp.Problem(cp.Minimize(weights / weights.sum() @ case.cvx(y, z) + lam * cp.sum_squares(w) / 2))
    problem.solve(solver="CLARABEL", tol_gap_abs=1e-10, tol_gap_rel=1e-10, tol_feas=1e-9)
    return problem.value, z.value


def ridge_value(case, gram, y, fit, sample_weight=None, offset=0.0):
    """That objective at a fit, from its coefficients alone. A linear model's `gram` is X itself."""
    weights = np.ones(len(y)) if sample_weight is None else sample_weight
    w = np.asarray(fit.dual_coef if fit.coef is None else fit.coef, float)
    z, norm = gram @ w + float(fit.intercept) + offset, w @ gram @ w if fit.coef is None else w @ w
    return weights / weights.sum() @ case.cvx(y, cp.Constant(z)).value + float(fit.lam) * norm / 2


def b_splines(x, count):
    """Cubic B-splines on equally spaced knots, for x in [0, 1]. Each row sums to 1."""
    return BSpline.design_matrix(x, np.arange(-3, count + 1) / (count - 3), 3).toarray()
