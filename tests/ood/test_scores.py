import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import spatial, special
from sklearn.covariance import ShrunkCovariance

import reliability_jax as rj
from reliability_jax import bnn, ood
from reliability_jax._numerics.memory import working_bytes

KEY = jax.random.key(0)
RNG = np.random.default_rng(0)
LABELS = RNG.choice([0, 1, 3], 40)
# Two members, whose last unit is dead.
KNOWN = (RNG.standard_normal((2, 40, 4)) + LABELS[:, None]) * [1, 2, 3, 0]
NEW = RNG.standard_normal((7, 4))


def test_the_scores_of_logits():
    np.testing.assert_array_equal(ood.max_logit(KNOWN), -KNOWN.max(-1))
    wanted = -2 * special.logsumexp(500 * KNOWN, -1)
    np.testing.assert_allclose(ood.energy(1000 * KNOWN, temperature=2), wanted, 1e-12, 1e-12)


def test_mahalanobis_is_scikit_learns_for_each_member():
    for found, known in zip(ood.mahalanobis(NEW, KNOWN, LABELS), KNOWN, strict=True):
        means = {label: known[label == LABELS].mean(0) for label in set(LABELS)}
        spread = known - [means[label] for label in LABELS]
        pooled = ShrunkCovariance(shrinkage=1e-3, assume_centered=True).fit(spread)
        wanted = np.min([pooled.mahalanobis(NEW - mean) for mean in means.values()], axis=0)
        np.testing.assert_allclose(found, wanted, 1e-10)


def test_the_nearest_neighbour_is_scipys():
    new, known = (a / np.linalg.norm(a, axis=1, keepdims=True) for a in (NEW, KNOWN[0]))
    wanted = spatial.KDTree(known).query(new, [3])[0][:, 0]
    np.testing.assert_allclose(ood.nearest_neighbour(NEW, KNOWN[0], k=3), wanted, 1e-12)


def test_a_small_distance_far_from_0_keeps_its_digits_in_float32():
    known = np.float32(1000 + KNOWN[0])
    new = known[:7] + np.float32([2**-10, 0, 0, 0])
    found = ood.nearest_neighbour(new, known, normalise=False)
    np.testing.assert_allclose(found, 2**-10, 1e-6)


def test_memory_does_not_grow_with_the_pairs():
    rows = jax.ShapeDtypeStruct((100_000, 4), np.float32)
    program = jax.jit(ood.nearest_neighbour).lower(rows, rows).compile()
    assert program.memory_analysis().temp_size_in_bytes < 2 * working_bytes()


def test_a_traced_nan_spoils_the_scores_that_it_reaches():
    @jax.jit
    def scores(new, known):
        return jnp.stack([ood.nearest_neighbour(new, known), ood.mahalanobis(new, known)])

    new, known = NEW.copy(), KNOWN[0].copy()
    new[0, 0] = known[5, 0] = np.nan
    assert np.isnan(scores(NEW, known)).all()
    assert (np.isnan(scores(new, KNOWN[0])) == (np.arange(7) == 0)).all()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ood.mahalanobis(NEW, KNOWN, LABELS, shrinkage=0), "singular"),
        (lambda: ood.mahalanobis(NEW, KNOWN, LABELS[1:]), "labels has shape"),
        (lambda: ood.mahalanobis(NEW, KNOWN, LABELS - 1), "at least 0"),
        (lambda: jax.jit(ood.mahalanobis)(NEW, KNOWN, LABELS), "classes="),
        (lambda: ood.nearest_neighbour(NEW, KNOWN, k=41), "only 40 rows"),
        (lambda: ood.nearest_neighbour(NEW[:, :3], KNOWN), "3 columns"),
        (lambda: ood.energy(NEW[0]), "rows, columns"),
        (lambda: ood.energy(rj.Categorical(logits=NEW)), "fitted.outputs"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises((rj.InputError, TypeError), match=message):
        call()


def test_a_fit_gives_each_members_logits_and_features():
    network = bnn.mlp(4, [4], dropout=0.5)
    fitted, _ = bnn.ensemble(KEY, network, bnn.Categorical(), KNOWN[0], LABELS, members=2, epochs=0)
    first, last = (jax.tree.map(np.asarray, fitted.params[k]) for k in ("hidden_0", "output"))
    hidden = (NEW @ first["kernel"] + first["bias"][:, None]).clip(0)
    np.testing.assert_allclose(fitted.features(NEW), hidden, 1e-12)
    logits = hidden @ last["kernel"] + last["bias"][:, None]
    np.testing.assert_allclose(fitted.outputs(NEW), logits, 1e-12)


def test_features_are_refused_after_a_final_activation():
    def apply(params, state, x, *, key, train, tap=None):
        return jnp.tanh(x @ params), state

    network = bnn.Network(lambda key, x: (jnp.ones((4, 2)), None), apply)
    with pytest.raises(rj.InputError, match="not linear"):
        bnn.features(network, np.ones((4, 2)), NEW)


@pytest.mark.parametrize("score", [rj.ood.max_logit, rj.ood.energy])
def test_one_logit_for_two_classes_is_refused(score):
    with pytest.raises(rj.InputError, match="a column for each class"):
        score([[3.0], [-3.0]])
