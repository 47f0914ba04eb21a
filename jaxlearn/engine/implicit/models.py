"""A fit's predictions and penalty, as plain differentiable functions of its coefficients w."""

import abc
from typing import NamedTuple, cast

import jax.numpy as jnp
from jaxtyping import Array

from jaxlearn.engine.features import explicit_columns, landmark_rows
from jaxlearn.engine.prepare import design_of
from jaxlearn.kernels import Kernel, Precomputed, tiles
from jaxlearn.kernels.tiles import Rows
from jaxlearn.numerics.arrays import FlagLike, Indices, Matrix, Scalar, ScalarLike, Vector, Weights
from jaxlearn.numerics.layout import Layout
from jaxlearn.numerics.linalg import epsilon, largest, product
from jaxlearn.numerics.trees import Module, constant, replace
from jaxlearn.objective import Objective
from jaxlearn.operators import Dense, Design, Sparse, SparseMatrix, matrix_free
from jaxlearn.operators.base import or_one
from jaxlearn.penalties.mapped import Mapped, SplitVariable
from jaxlearn.penalties.sums import Split, split
from jaxlearn.problems.duals import Duals

TermMultipliers = tuple[Vector, ...]


class Found(NamedTuple):
    """What the solver's w was, and for explicit features of a kernel, how they were made."""

    w: Vector
    landmarks: Indices | None = None
    whitening: Matrix | None = None
    multipliers: Duals | None = None  # if it was found by the method of multipliers
    standardized: bool = False
    relaxed: bool = False  # the features that w leaves out were excluded from the fit


def about(X: Rows, centre: Vector) -> Design:
    """The columns less a fixed centre, differentiable in X."""
    if isinstance(X, matrix_free.Operator):
        return matrix_free.Products.about(X, centre)
    ones = jnp.ones_like(centre)
    return Sparse(centre, ones, X, centre) if isinstance(X, SparseMatrix) else Dense(centre, ones, (X - centre).T)


def moments(X: Rows, weights: Weights, centre: Vector) -> tuple[Vector, Vector]:
    """Each column's mean and variance. The centre is near the mean."""
    rest = about(X, centre).rmv(weights)
    return centre + rest, about(X, centre).gram_diagonal(weights) - rest**2


class Predictor(Module):
    """The last axis of z and of the multipliers is the rows. A multiplier is minus the risk's slope in z."""

    @abc.abstractmethod
    def times(self, w: Vector) -> Array: ...

    @abc.abstractmethod
    def penalty(self, w: Vector, lam: ScalarLike) -> Scalar: ...

    @abc.abstractmethod
    def imbalance(
        self, w: Vector, multipliers: Array, lam: Scalar, curvature: ScalarLike, term_multipliers: TermMultipliers = ()
    ) -> Array:
        """Zero where w is optimal. `curvature` is about the loss's second derivative."""

    def on_face(self, w: Vector, lam: Scalar) -> Vector:
        """w, with the coordinates that the penalty holds, as at zero or at a bound, kept there."""
        return w

    def term_multipliers(self) -> TermMultipliers:
        """The multipliers of the penalty's mapped terms, as they were found."""
        return ()

    def has_true_derivative(self, multipliers: Array, lam: Scalar) -> FlagLike:
        return True

    def slackness(
        self, w: Vector, term_multipliers: TermMultipliers, lam: Scalar, curvature: ScalarLike
    ) -> TermMultipliers:
        """Zero where the multipliers are subgradients of their terms."""
        return ()

    def at_centre(self, w: Vector) -> Array:
        """The prediction at the centre, which `times` leaves out."""
        return jnp.zeros(w.shape[1:], w.dtype)


class LinearPredictor(Predictor):
    """The columns are X less a fixed centre. The penalty sees w * divisor."""

    design: Design
    divisor: Array
    squares: Array
    parts: Split
    found: Array
    split_variables: tuple[SplitVariable, ...]

    @classmethod
    def of(cls, objective: Objective, X: Rows, weights: Weights, found: Found) -> "LinearPredictor":
        centre, outputs = constant(design_of(X, weights, False, True)[0].mean), objective.loss.outputs or 1
        design, divisor = about(X, objective.intercept * centre), jnp.ones_like(centre)
        if found.standardized:
            variance = moments(X, weights, centre)[1]
            divisor = jnp.sqrt(jnp.where(variance > 0, variance, 1))
        divisor, squares = divisor.repeat(outputs), constant(design.gram_diagonal(weights)).repeat(outputs)
        parts = split(objective.penalty, Layout(found.w, False, objective.loss.outputs), X.dtype)
        parts = parts.standardized(divisor)
        if found.relaxed:
            parts = replace(parts, proximal=parts.proximal.on_support_of(found.w.ravel(), outputs))
        split_variables = () if found.multipliers is None else found.multipliers.split_variables
        return cls(design, divisor, squares, parts, found.w.ravel() * constant(divisor), split_variables)

    def times(self, w: Vector) -> Array:
        return jnp.vectorize(self.design.mv, signature="(p)->(n)")(w.T)

    def at_centre(self, w: Vector) -> Array:
        return product(w.T, self.design.mean[:, None])[..., 0]

    def penalty(self, w: Vector, lam: ScalarLike) -> Scalar:
        x = w.ravel() * self.divisor
        mapped = (
            term.penalty.value(term.penalty.on_face(_image(term, variable, x), variable.image, jnp.asarray(lam)), lam)
            for term, variable in zip(self.parts.mapped, self.split_variables, strict=True)
            if not term.is_constraint
        )
        return sum(mapped, self.parts.proximal.value(x, lam) + self.parts.smooth_value(x, lam))

    def term_multipliers(self) -> TermMultipliers:
        # Shrink them slightly, so that an entry whose multiplier is at the end of its range stays on its kink.
        return tuple(variable.multipliers * (1 - epsilon(variable.image) ** 0.5) for variable in self.split_variables)

    def slackness(
        self, w: Vector, term_multipliers: TermMultipliers, lam: Scalar, curvature: ScalarLike
    ) -> TermMultipliers:
        def of_term(term: Mapped, variable: SplitVariable, multiplier: Vector) -> Vector:
            size, force = or_one(largest(term.row_sizes(self.found))), largest(variable.multipliers)
            natural = curvature / or_one(largest(term.row_sizes(self.divisor / or_one(self.squares) ** 0.5))) ** 2
            metric = constant(term.penalty.metric(jnp.full_like(multiplier, jnp.maximum(force / size, natural))))
            image = _image(term, variable, w.ravel() * self.divisor)
            return term.penalty.fixed_point_error(image, -multiplier, lam, metric) / -metric

        return tuple(map(of_term, self.parts.mapped, self.split_variables, term_multipliers))

    def on_face(self, w: Vector, lam: Scalar) -> Vector:
        x = self.parts.proximal.on_face(w.ravel() * self.divisor, self.found, lam)
        return (x / self.divisor).reshape(w.shape)

    def _grad(self, x: Vector, multipliers: Array, lam: Scalar, term_multipliers: TermMultipliers) -> Vector:
        """The gradient of everything but the penalty's proximal part."""
        risk_grad = -jnp.vectorize(self.design.rmv, signature="(n)->(p)")(multipliers).T.ravel()
        return (
            self.parts.smooth_value_and_grad(x, lam)[1] + risk_grad / self.divisor + self.parts.push(term_multipliers)
        )

    def has_true_derivative(self, multipliers: Array, lam: Scalar) -> FlagLike:
        grad = self._grad(self.found, multipliers, lam, self.term_multipliers())
        is_true = self.parts.proximal.has_true_derivative(self.found, grad, lam)
        for term, variable in zip(self.parts.mapped, self.split_variables, strict=True):
            is_true &= term.penalty.has_true_derivative(variable.image, -variable.multipliers, lam)
        return is_true

    def imbalance(
        self, w: Vector, multipliers: Array, lam: Scalar, curvature: ScalarLike, term_multipliers: TermMultipliers = ()
    ) -> Array:
        x = w.ravel() * self.divisor
        grad = self._grad(x, multipliers, lam, term_multipliers)
        diagonal = curvature * self.squares / constant(self.divisor) ** 2
        return (self.parts.proximal.stationarity(x, grad, self.found, lam, diagonal) * self.divisor).reshape(w.shape)


def _image(term: Mapped, variable: SplitVariable, x: Vector) -> Vector:
    """D x, with the value of its split variable, whose zeros are exact."""
    image = term.times(x)
    return variable.image + (image - constant(image))


class Features(Predictor):
    """A kernel's explicit features. Their whitening is held fixed, so the penalty's Gram matrix varies."""

    columns: Array
    gram: Matrix
    strength: Scalar

    @classmethod
    def of(cls, kernel: Kernel, X: Rows, found: Found, strength: Scalar) -> "Features":
        assert found.whitening is not None
        columns = explicit_columns(kernel, X, landmark_rows(X, found.landmarks), found.whitening)
        return cls(
            columns,
            product(found.whitening.T, columns if found.landmarks is None else columns[found.landmarks]),
            strength,
        )

    def times(self, w: Vector) -> Array:
        return product(w.T, self.columns, 1)

    def penalty(self, w: Vector, lam: ScalarLike) -> Scalar:
        return lam * self.strength * jnp.sum(w.T * product(w.T, self.gram)) / 2

    def imbalance(
        self, w: Vector, multipliers: Array, lam: Scalar, curvature: ScalarLike, term_multipliers: TermMultipliers = ()
    ) -> Array:
        return (lam * self.strength * product(w.T, self.gram) - product(multipliers, self.columns)).T


class Expansion(Predictor):
    """A kernel model whose w is `dual_coef`. If `kernel` is None, `rows` is the kernel's matrix."""

    kernel: Kernel | None
    rows: Rows
    strength: Scalar

    @classmethod
    def of(cls, kernel: Kernel, X: Rows, max_rows: int, strength: Scalar) -> "Expansion":
        if isinstance(kernel, Precomputed):
            return cls(None, X.toarray() if isinstance(X, SparseMatrix) else X, strength)
        return cls(None, tiles.matrix(kernel, X, X), strength) if X.shape[0] <= max_rows else cls(kernel, X, strength)

    def times(self, w: Vector) -> Array:
        if self.kernel is None:
            return product(w, cast(Matrix, self.rows), 1)
        return tiles.times(self.kernel, w, self.rows, self.rows)

    def penalty(self, w: Vector, lam: ScalarLike) -> Scalar:
        return lam * self.strength * jnp.sum(w * self.times(w)) / 2

    def imbalance(
        self, w: Vector, multipliers: Array, lam: Scalar, curvature: ScalarLike, term_multipliers: TermMultipliers = ()
    ) -> Array:
        return lam * self.strength * w - multipliers
