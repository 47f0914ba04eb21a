"""The engine follows a path from its largest lambda down, whatever order the user gave."""

from jaxlearn.engine.grid import Grid
from jaxlearn.engine.reductions import Back, Solved
from jaxlearn.engine.request import Request
from jaxlearn.numerics.lanes import take_lanes


def sort_lambdas(request: Request) -> tuple[Request, Back]:
    assert not isinstance(request.lams, Grid)
    falling = (-request.lams).argsort(stable=True)

    def back(solved: Solved) -> Solved:
        lam, fits = take_lanes((solved.lam, solved.fits), (slice(None), falling.argsort()))
        return solved._replace(lam=lam, fits=fits)

    return request._replace(lams=request.lams[falling]), back
