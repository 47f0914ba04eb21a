"""The engine follows a path from its largest lambda down, or a model's from its smallest up, in whatever order the
user gave them."""

import numpy as np

from jaxlearn.engine.grid import Grid
from jaxlearn.engine.reductions import Back, Solved
from jaxlearn.engine.request import Request
from jaxlearn.numerics.lanes import take_lanes


def sort_lambdas(rising: bool, request: Request) -> tuple[Request, Back]:
    lams: np.ndarray | Grid
    if isinstance(request.lams, Grid):
        lams, order = request.lams._replace(rises=rising), np.arange(request.n_lams)[:: -1 if rising else 1]
    else:
        order = (request.lams if rising else -request.lams).argsort(stable=True)
        lams = request.lams[order]

    def back(solved: Solved) -> Solved:
        lam, fits = take_lanes((solved.lam, solved.fits), (slice(None), order.argsort()))
        return solved._replace(lam=lam, fits=fits)

    return request._replace(lams=lams), back
