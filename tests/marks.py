import pytest

# For a test that cuts a run short, or makes one fail, on purpose. Everywhere else this warning is an error.
UNCONVERGED = pytest.mark.filterwarnings("ignore:.*did not converge:sklearn.exceptions.ConvergenceWarning")
