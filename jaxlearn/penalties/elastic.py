"""`Elastic` lives beside its base class, which refers to it."""

from jaxlearn.penalties.flat import Elastic, soft

__all__ = ["Elastic", "soft"]
