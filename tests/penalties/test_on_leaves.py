"""Penalties on some leaves of a pytree, and groups along either axis."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxlearn as jl
from jaxlearn import losses, solvers
from jaxlearn.penalties import L1, L2, MCP, SLOPE, Box, Custom, FusedLasso, GroupLasso, Nuclear, SparseGroupLasso

RNG = np.random.default_rng(0)
TREE = {"a": RNG.standard_normal((4, 3)), "b": RNG.standard_normal(5), "c": RNG.standard_normal((2, 3))}
SHRINK = Custom(lambda w: jnp.abs(w).sum(), prox=lambda w, step, lam: w - jnp.clip(w, -step * lam, step * lam))
pytestmark = pytest.mark.usefixtures("x64")


def leaf(name):
    return lambda tree: tree[name]


def distance(x, target):
    return sum(jnp.sum((x[name] - target[name]) ** 2) for name in x) / 2


@pytest.mark.parametrize(
    ("of_a", "of_b", "of_c"),
    [
        (GroupLasso(), 0.5 * L2(), None),
        (SparseGroupLasso(axis=1), FusedLasso() + 0.2 * L1(), Nuclear()),
        (L1() + Box(0, 0.5), SLOPE(), MCP()),
        (SHRINK, None, GroupLasso(axis=-1) + L2() + Box(lower=0)),
    ],
)
def test_a_sum_over_leaves_is_each_term_on_its_leaf(of_a, of_b, of_c):
    terms = {name: term for name, term in zip("abc", (of_a, of_b, of_c), strict=True) if term is not None}
    penalty = sum(term.on(leaf(name)) for name, term in terms.items())
    wanted = TREE | {name: term.prox(TREE[name], 1.0, 1.0) for name, term in terms.items()}
    assert_allclose(penalty(wanted), sum(term(wanted[name]) for name, term in terms.items()))
    minimum = jl.minimize(distance, jax.tree.map(np.zeros_like, TREE), args=TREE, penalty=penalty)
    for found in penalty.prox(TREE, 1.0, 1.0), minimum.x:
        for name in TREE:
            assert_allclose(found[name], wanted[name], atol=1e-5)


def test_groups_lie_along_either_axis():
    W = TREE["a"]
    assert_allclose(GroupLasso(axis=1)(W), np.linalg.norm(W, axis=0).sum())
    assert_allclose(GroupLasso([0, 1, 0], axis=1).prox(W, 1.0, 0.7), GroupLasso([0, 1, 0]).prox(W.T, 1.0, 0.7).T)
    filters = RNG.standard_normal((2, 3, 4))
    assert_allclose(GroupLasso(axis=1)(filters), np.sqrt((filters**2).sum(axis=(0, 2))).sum())
    with pytest.raises(ValueError, match="axis=2"):
        GroupLasso(axis=2)(W)


def test_a_penalty_of_one_matrix_is_summed_over_the_leaves():
    both = GroupLasso().on(lambda tree: (tree["a"], tree["c"]))
    assert_allclose(both(TREE), GroupLasso()(TREE["a"]) + GroupLasso()(TREE["c"]))
    penalty = GroupLasso() + L2().on(lambda tree: [tree["c"], tree["a"]])
    found = jl.minimize(distance, TREE, args=TREE, penalty=penalty, solver=solvers.ProximalLBFGS()).x
    for name, term in {"a": GroupLasso() + L2(), "b": L1(), "c": GroupLasso() + L2()}.items():
        assert_allclose(found[name], term.prox(TREE[name], 1.0, 1.0), atol=1e-5)


def test_where_may_pick_a_subtree_or_go_by_shape_and_may_be_nested():
    network = eqx.nn.MLP(2, 1, 3, 1, key=jax.random.key(0))
    weights = sum(abs(layer.weight).sum() for layer in network.layers)
    matrices = L1().on(lambda m: [part for part in jax.tree.leaves(m) if np.ndim(part) == 2])
    assert_allclose(matrices(network), weights)
    assert not matrices.prox(network, 1.0, 10.0).layers[0].weight.any()
    nested = L1().on(lambda m: m.layers[0]).on(leaf("net")).prox({"net": network, "other": 5.0}, 1.0, 10.0)
    assert not nested["net"].layers[0].bias.any() and nested["net"].layers[1].bias.all() and nested["other"] == 5


def test_a_where_that_reads_a_changed_variable_picks_anew():
    chosen = ["a"]
    penalty = 100 * L1().on(lambda tree: tree[chosen[0]])
    assert not jl.minimize(distance, TREE, args=TREE, penalty=penalty).x["a"].any()
    chosen[0] = "b"
    found = jl.minimize(distance, TREE, args=TREE, penalty=penalty).x
    assert found["a"].all() and not found["b"].any()


@pytest.mark.parametrize(
    ("penalty", "message"),
    [
        (L1().on(lambda tree: tree["a"][0]), "whole leaves"),
        (L1().on(lambda tree: 2 * tree["a"]), "whole leaves"),
        (L1().on(lambda tree: ()), "no leaf"),
        (L1().on(lambda tree: (tree["a"], tree["a"])), "twice"),
        ((GroupLasso() + Nuclear()).on(leaf("a")), "no exact prox"),
        (GroupLasso().on(leaf("a")) + Box(-1, 1), "no exact prox"),
    ],
)
def test_what_cannot_be_done_is_refused(penalty, message):
    with pytest.raises(ValueError, match=message):
        jl.minimize(distance, TREE, args=TREE, penalty=penalty)


@pytest.mark.parametrize("penalty", [L1().on(leaf("a")), GroupLasso(axis=1)])
def test_a_linear_model_has_no_leaves(penalty):
    with pytest.raises(ValueError, match="leaves of a model"):
        jl.path(jl.Objective(losses.Squared(), penalty), TREE["a"], TREE["a"])
