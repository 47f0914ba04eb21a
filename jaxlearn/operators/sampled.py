"""Some rows of a design."""

from jaxlearn.numerics.arrays import Indices, Mask, Predictions, Scalar, Vector, Weights
from jaxlearn.numerics.linalg import inner
from jaxlearn.numerics.storage import Shape
from jaxlearn.numerics.trees import replace
from jaxlearn.operators.base import Design


class Sampled(Design):
    """These rows of `whole`, with its columns' means and scales. A row may come several times."""

    whole: Design
    rows: Indices

    @classmethod
    def of(cls, whole: Design, rows: Indices) -> "Sampled":
        return cls(whole.mean, whole.scale, whole, rows)

    @property
    def shape(self) -> Shape:
        return self.whole.shape._replace(rows=len(self.rows))

    def mv(self, x: Vector) -> Predictions:
        return self.whole.mv_on_rows(self.rows, x)

    def rmv(self, r: Predictions) -> Vector:
        return self.whole.rmv_on_rows(self.rows, r)

    def squared_norm_bound(self, weights: Weights, uncentred: bool) -> Scalar:
        return inner(weights, self.squared_row_norms(uncentred * self.mean))

    def squared_row_norms(self, added: Vector) -> Weights:
        return self.whole.squared_row_norms(added)[self.rows]

    def take(self, indices: Indices, needed: Mask) -> "Sampled":
        return Sampled.of(self.whole.take(indices, needed), self.rows)

    def in_float32(self) -> "Sampled":
        return replace(self, whole=self.whole.in_float32())
