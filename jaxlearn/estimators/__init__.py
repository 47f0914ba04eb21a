"""scikit-learn estimators. One that bears a scikit-learn name fits the same model from the same parameters."""

from jaxlearn.estimators.elastic_net import ElasticNet, ElasticNetCV, Lasso, LassoCV
from jaxlearn.estimators.logistic import LogisticRegression, LogisticRegressionCV
from jaxlearn.estimators.penalized import PenalizedClassifier, PenalizedRegressor
from jaxlearn.estimators.ridge import Ridge, RidgeCV

__all__ = [
    "ElasticNet",
    "ElasticNetCV",
    "Lasso",
    "LassoCV",
    "LogisticRegression",
    "LogisticRegressionCV",
    "PenalizedClassifier",
    "PenalizedRegressor",
    "Ridge",
    "RidgeCV",
]
