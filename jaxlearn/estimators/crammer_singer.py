"""Fitting Crammer and Singer's support vector machine, by the method of multipliers."""

import numpy as np

from jaxlearn.api.paths import fit_paths
from jaxlearn.estimators.fitting import Fitter
from jaxlearn.numerics.programs import fetch, in_float64
from jaxlearn.numerics.trees import replace
from jaxlearn.penalties import L2
from jaxlearn.problems.crammer_singer import SmoothedHinges, certify, shares_and_leads
from jaxlearn.results import Fit

MAX_ROUNDS = 60
FINEST_GAP = 1e-10
RHO_GROWTH, MAX_RHO = 3.0, 1e4


def fit_crammer_singer(fitter: Fitter, members: np.ndarray, C: float) -> Fit:
    """`members` has a column for each class. The fitter must have no intercept of its own."""
    members = members.astype(float)
    centres, costs, n_iter = members, C * fitter.weights[:, None], 0
    for count in range(MAX_ROUNDS):
        loss = SmoothedHinges(np.float64(min(RHO_GROWTH**count, MAX_RHO)), members.shape[1])
        request = fitter.request(loss, L2(), (members, centres), 1 / C, summed=True)
        (path,) = fit_paths(request)
        with in_float64():
            z = request.data.predictions(path[0])
            centres, leads = map(np.asarray, fetch(shares_and_leads(loss, (members, centres), z)))
            implied = fitter.X.T @ (costs * (members - centres))
            certificate, status = fetch(certify(path.coef[0], implied, costs, centres, leads, np.float64(fitter.tol)))
        n_iter += path.n_iter
        if certificate.error <= max(request.aim, FINEST_GAP) or n_iter >= request.max_iter:
            break
    found = {"value": certificate.value * path.lam, "gap": certificate.gap * path.lam, "status": status[None]}
    return fitter.report.add(replace(path, n_iter=n_iter, **found), request)[0]
