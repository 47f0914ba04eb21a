import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn import config_context
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import pairwise

import jaxlearn as jl
from jaxlearn import kernels, losses, penalties
from tests.oracles import table

X, y = table(labels=True)


def cauchy(x, z):
    return 1 / (1 + jnp.sum((x - z) ** 2))


def svm(kernel, loss=None):
    return jl.Objective(loss or losses.Hinge(), penalties.L2(), kernel=kernel)


CASES = {
    "linear": (kernels.Linear(), pairwise.linear_kernel),
    "polynomial": (kernels.Polynomial(3, 0.2, 1.5), lambda A, B: pairwise.polynomial_kernel(A, B, 3, 0.2, 1.5)),
    "rbf": (kernels.RBF(0.03), lambda A, B: pairwise.rbf_kernel(A, B, 0.03)),
    "laplacian": (kernels.Laplacian(0.1), lambda A, B: pairwise.laplacian_kernel(A, B, 0.1)),
    "algebra": (
        np.float64(2) * kernels.RBF(0.03) * cauchy + kernels.Linear() + 1,
        lambda A, B: 2 * pairwise.rbf_kernel(A, B, 0.03) / (1 + pairwise.euclidean_distances(A, B) ** 2) + A @ B.T + 1,
    ),
}


@pytest.mark.usefixtures("stays_sparse")
@pytest.mark.parametrize("p", [3, 20])
@pytest.mark.parametrize("name", CASES)
def test_matrices_match_scikit_learn_dense_sparse_and_traced(name, p):
    (kernel, theirs), A, B = CASES[name], np.maximum(table(1, 9, p)[0], 0), np.maximum(table(2, 7, p)[0], 0)
    for form in np.asarray, sparse.csr_array:
        assert_allclose(kernel.matrix(form(A), form(B)), theirs(A, B), rtol=1e-10)
    matrix, pair = jax.jit(lambda kernel, A, B: (kernel.matrix(A, B), kernel(A[0], B[1])))(kernel, A, B)
    assert_allclose(matrix, theirs(A, B), rtol=1e-4)
    assert_allclose(pair, matrix[0, 1], rtol=1e-5)


def test_a_matrix_of_many_tiles():
    A = table(n=1100)[0]
    assert_allclose(kernels.RBF(0.1).matrix(A), pairwise.rbf_kernel(A, gamma=0.1), atol=1e-12)


@pytest.mark.slow
@pytest.mark.usefixtures("stays_sparse", "x64")
@pytest.mark.parametrize(
    ("kernel", "budget"),
    [(kernels.RBF(0.2), 1024), (cauchy, 0.005), (kernels.Nystrom(kernels.RBF(0.2), 10), 1024), (None, 1024)],
    ids=["stored", "in tiles", "nystrom", "linear"],
)
def test_sparse_rows_give_the_dense_fit_through_path_and_solve(kernel, budget, tmp_path):
    dense, new, options = np.maximum(X, 0), np.maximum(table(5)[0], 0), {"tol": 1e-11}
    wanted = jl.path(svm(kernel), dense, y, [0.01], **options)[0].predict(new)
    with config_context(working_memory=budget):
        rows = sparse.csr_array(dense)
        fits = jl.path(svm(kernel), rows, y, [0.01], **options)[0], jl.solve(svm(kernel), rows, y, 0.01, **options)
    for fit in fits:
        fit.save(tmp_path / "fit")
        assert_allclose(fit.predict(new), wanted, atol=1e-4)
        assert_allclose(jl.load(tmp_path / "fit", kernel=cauchy).predict(sparse.csr_array(new)), wanted, atol=1e-4)


@pytest.mark.parametrize("p", [3, 20])
def test_distances_keep_their_digits_far_from_the_origin(p):
    A = table(p=p)[0]
    assert_allclose(kernels.RBF(0.1).matrix(A + 1e7), kernels.RBF(0.1).matrix(A), atol=1e-7)


@pytest.mark.usefixtures("stays_sparse")
@pytest.mark.parametrize("kernel", [kernels.RBF(0.1), kernels.Laplacian(0.1)], ids=str)
def test_sparse_rows_that_share_large_values_keep_their_digits(kernel):
    A = np.maximum(table(p=20)[0], 0)
    dated = sparse.csr_array(np.c_[A, np.full((40, 20), 1.7e9) + np.arange(20), np.zeros((40, 500))])
    assert_allclose(kernel.matrix(dated), kernel.matrix(A), rtol=1e-9)


@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize("form", [np.asarray, jnp.asarray])
def test_a_far_row_spoils_no_other_prediction(form):
    A, targets = table(p=20)
    fit = jl.path(svm(kernels.RBF(0.05), losses.Squared()), A, targets, [0.01])[0]
    assert_allclose(fit.predict(form(np.r_[A[:1] + 1e9, A[:3]]))[1:], fit.predict(A[:3]))


def test_jaxs_checking_flags_do_not_reach_a_concrete_call():
    with jax.debug_nans(True), jax.numpy_dtype_promotion("strict"), jax.numpy_rank_promotion("raise"):
        assert jl.path(svm(kernels.RBF(0.2)), X, y, [0.01]).predict(X).shape == (1, 40)
        assert jl.path(jl.Objective(losses.Squared(), penalties.L1()), X, y).converged.all()


@pytest.mark.parametrize("loss", [losses.Hinge(), losses.Logistic()])
def test_a_function_its_matrix_and_all_landmarks_give_one_fit(loss):
    gram, new, lams = kernels.Custom(cauchy).matrix(X), table(5)[0], [0.1, 0.001]
    wanted = jl.path(svm(cauchy, loss), X, y, lams, tol=1e-12).predict(new)
    precomputed = jl.path(svm(kernels.Precomputed(), loss), gram, y, lams, tol=1e-12)
    assert_allclose(precomputed.predict(kernels.Custom(cauchy).matrix(new, X)), wanted, atol=1e-5)
    assert_allclose(jl.path(svm(kernels.Nystrom(cauchy), loss), X, y, lams, tol=1e-12).predict(new), wanted, atol=1e-5)


@pytest.mark.parametrize("loss", [losses.Hinge(), losses.Logistic()])
def test_the_linear_kernel_is_no_kernel(loss):
    linear, plain = (jl.path(svm(kernel, loss), X, y, [0.01], tol=1e-12)[0] for kernel in (kernels.Linear(), None))
    assert linear.coef is None
    assert_allclose(linear.predict(X), plain.predict(X), atol=1e-6)
    assert_allclose(linear.dual_coef @ X, plain.coef, atol=1e-4)


@pytest.mark.slow
def test_more_landmarks_come_closer_to_the_exact_fit():
    A, labels = table(n=300, p=2, labels=True)
    values = [jl.path(svm(kernels.Nystrom(kernels.RBF(2.0), m)), A, labels, [1e-3]).value[0] for m in (5, 20, 150)]
    exact = jl.path(svm(kernels.RBF(2.0)), A, labels, [1e-3]).value[0]
    assert values[0] > values[1] > values[2] > exact * (1 - 1e-6)
    assert_allclose(values[2], exact, rtol=0.02)


@pytest.mark.slow
@pytest.mark.parametrize("budget", [1024, 0.005], ids=["stored", "in blocks"])
@pytest.mark.parametrize("loss", [losses.Hinge(), losses.Squared()])
def test_negative_curvature_is_reported_and_gets_no_gap(loss, budget):
    with config_context(working_memory=budget), pytest.warns(ConvergenceWarning, match="negative curvature"):
        path = jl.path(svm(lambda x, z: jnp.tanh(x @ z - 1), loss), X, y, [1.0, 0.01])
    assert (path.status == jl.Status.INDEFINITE).all() and np.isnan(path.gap).all()


def test_negative_curvature_within_rounding_is_reported_once_a_fit_exploits_it():
    gram = (X @ X.T - 1e-4 * np.eye(40)).astype(np.float32)
    with pytest.warns(ConvergenceWarning, match="negative curvature"):
        path = jl.path(svm(kernels.Precomputed(), losses.Squared()), gram, y, [1.0, 3e-6])
    assert path.status.tolist() == [0, jl.Status.INDEFINITE] and np.isnan(path.gap[1])


def test_an_intercept_removes_negative_curvature_along_the_constant():
    gram = kernels.RBF(0.2).matrix(X)
    shifted, plain = (jl.path(svm(kernels.Precomputed()), K, y, [0.01], tol=1e-10) for K in (gram - 5, gram))
    assert_allclose(shifted.dual_coef, plain.dual_coef, atol=1e-4)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: kernels.RBF(-1), "gamma must be positive"),
        (lambda: kernels.Polynomial(2.5), "degree must be a whole number"),
        (lambda: -1 * kernels.RBF(), "not negative"),
        (lambda: kernels.RBF() + kernels.Precomputed(), "cannot be part of a sum"),
        (lambda: kernels.Nystrom(kernels.RBF(), 0), "n_landmarks"),
        (lambda: svm("rbf"), "kernels.RBF"),
        (lambda: svm(kernels.RBF), "pass an instance"),
        (lambda: jl.path(svm(lambda x, z: x * z), X, y), "one number for two rows"),
        (lambda: jl.path(svm(lambda x, z: np.exp(x @ z)), X, y), "use jax.numpy"),
        (lambda: jl.path(svm(lambda x, z: x[0] + x @ z), X, y), "not symmetric"),
        (lambda: jl.path(svm(lambda x, z: jnp.log(x @ z)), X, y), "NaN or overflows"),
        (lambda: jl.path(svm(kernels.Precomputed()), X, y), "square matrix"),
        (lambda: jl.path(svm(kernels.Precomputed()), X @ X.T, y, [1.0]).predict(X), "every training row"),
        (lambda: jl.path(jl.Objective(losses.Squared(), penalties.L1(), kernel=cauchy), X, y), r"penalty L2\(\)"),
        (lambda: jl.path(jl.Objective(losses.Hinge(), penalties.L2(np.ones(6)), kernel=cauchy), X, y), "coordinates"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()
