from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from oracles import assert_mean
from scipy.optimize import brentq, minimize
from scipy.stats import kstest

import reliability_jax as rj
from reliability_jax import attacks

KEY = jax.random.key(0)
RNG = np.random.default_rng(0)
W, B, X = RNG.standard_normal((6, 4)), RNG.standard_normal(4) / 3, RNG.uniform(0, 1, (60, 6))
EPS = {"linf": [0.03, 0.1, 0.2], "l2": [0.05, 0.2, 0.5]}


def linear(x):
    return (x - 0.5) @ W + B[None]


Y = linear(X).argmax(axis=1)


def exact(**options):
    return attacks.linear_robust_rows(W, B - W.sum(axis=0) / 2, X, Y, **options)


def length(move, norm):
    return np.linalg.norm(
        np.reshape(move, (len(move), -1)), {"linf": np.inf, "l2": 2}[norm], axis=1
    )


@pytest.mark.parametrize(
    ("loss", "y"),
    [
        ("cross_entropy", [0]),
        ("margin", [0]),
        ("cross_entropy", [[1, 0]]),
        ("cross_entropy", [[0.9, 0.1]]),
    ],
)
def test_a_saturated_softmax_keeps_its_gradient(loss, y):  # ADV-1
    logits = partial(jnp.dot, b=np.float32([[2000, 0], [-1000, 0]]))
    moved = attacks.fgsm(logits, np.float32([[0.75, 0.5]]), y, eps=0.1, loss=loss)
    # A soft label's loss grows as the model gets surer still.
    np.testing.assert_allclose(moved, [[0.85, 0.4] if y == [[0.9, 0.1]] else [0.65, 0.6]], 1e-6)


def test_one_hot_rows_are_attacked_as_their_labels():
    attack = partial(attacks.pgd, KEY, lambda x: 500 * linear(x), X, eps=0.1, steps=5)
    np.testing.assert_array_equal(attack(np.eye(4)[Y]), attack(Y))


def test_rivals_reach_the_best_point_of_a_ball_in_a_box():
    rng = np.random.default_rng(1)
    x, w = rng.uniform(0, 1, (1, 200)) ** 4, rng.standard_normal(200)
    point = lambda t: np.clip(x + t * w, 0, 1)  # noqa: E731
    best = point(brentq(lambda t: np.linalg.norm(point(t) - x) - 4, 0, 10))
    logits = lambda x: jnp.c_[0 * x[:, 0], x @ w]  # noqa: E731
    moved = attacks.pgd(KEY, logits, x, [0], eps=4.0, norm="l2", bounds=(0, 1), rivals=1)
    np.testing.assert_allclose(moved, best, atol=1e-9)


@pytest.mark.parametrize("shape", [(3, 2, 4), (8, 3), (2, 2, 3, 2)])
def test_square_takes_any_layout_that_the_model_does(shape):
    x, w = np.zeros((1, *shape)), np.random.default_rng(1).standard_normal(24)
    logits = lambda x: jnp.c_[0 * x.reshape(1, -1)[:, 0], x.reshape(1, -1) @ w]  # noqa: E731
    moved = attacks.square(KEY, logits, x, [0], eps=0.1)
    np.testing.assert_allclose(moved.ravel(), 0.1 * np.sign(w))


@pytest.mark.parametrize("norm", ["linf", "l2"])
def test_every_iterate_is_in_the_ball_and_the_box(norm):  # ADV-2
    x, seen = np.array([[0.02, 0.5, 0.97]]), []

    def logits(point):
        jax.debug.callback(seen.append, point)
        return point @ np.array([[0, -1.0], [0, 2], [0, 3]])

    options = {"bounds": (0, 1), "steps": 10, "step_size": 0.04, "norm": norm}
    run = jax.jit(lambda eps: attacks.pgd(KEY, logits, x, [0], eps=eps, **options))
    moved = run(0.1)
    jax.effects_barrier()
    points = np.concatenate(seen)
    assert len(points) > 10
    assert 0 <= points.min() <= points.max() <= 1
    assert length(points - x, norm).max() <= 0.1 + 1e-14
    if norm == "linf":
        np.testing.assert_allclose(moved, [[0, 0.6, 1]], atol=1e-15)
    np.testing.assert_array_equal(run(0.0), x)


def test_random_starts_are_uniform_in_the_l2_ball():
    def distance(out, y):
        return (out**2).sum(axis=1)

    # Steps of size 0 stay at the start, which this loss prefers to x.
    options = {"eps": 0.5, "norm": "l2", "loss": distance, "steps": 1, "step_size": 0.0}
    starts = attacks.pgd(KEY, lambda x: x, np.zeros((2000, 3)), np.zeros(2000, int), **options)
    assert kstest((length(starts, "l2") / 0.5) ** 3, "uniform").pvalue > 1e-4
    assert_mean(np.c_[starts, starts**2], [0] * 3 + [0.5**2 / 5] * 3)


def test_l2_steps_survive_tiny_and_zero_gradients():  # ADV-3
    slopes, x = np.float32([[3e-30, 4e-30], [0, 0], [30, 40]]), np.full((3, 2), 0.5, np.float32)

    def loss(out, y):
        return (out * slopes).sum(axis=1)

    moved = attacks.fgsm(lambda x: x, x, [0, 0, 0], eps=0.25, norm="l2", loss=loss)
    np.testing.assert_allclose(moved, [[0.65, 0.7], [0.5, 0.5], [0.65, 0.7]], 1e-6)


@pytest.mark.parametrize("norm", ["linf", "l2"])
def test_the_oracle_is_the_dual_norm_and_a_solver(norm):
    eps, gaps = EPS[norm][1], W.T[Y][:, None] - W.T[None]
    leads = linear(X)[np.arange(len(X)), Y][:, None] - linear(X)
    duals = np.linalg.norm(gaps, 1 if norm == "linf" else 2, axis=2)
    np.testing.assert_array_equal(exact(eps=eps, norm=norm), (leads >= eps * duals).all(axis=1))

    def least_lead(x, gap, lead):
        box = np.c_[np.maximum(-x, -eps), np.minimum(1 - x, eps)]
        ball = [{"type": "ineq", "fun": lambda d: eps**2 - d @ d}] * (norm == "l2")
        return lead + minimize(lambda d: gap @ d, 0 * x, bounds=box, constraints=ball).fun

    solved = [
        min(map(partial(least_lead, x), g, s)) >= 0 for x, g, s in zip(X, gaps, leads, strict=True)
    ]
    np.testing.assert_array_equal(exact(eps=eps, norm=norm, bounds=(0, 1)), solved)


@pytest.mark.slow
@pytest.mark.parametrize("bounds", [None, (0, 1)])
@pytest.mark.parametrize("norm", ["linf", "l2"])
def test_pgd_reaches_the_exact_robust_accuracy(norm, bounds):
    options = {"bounds": bounds, "norm": norm}
    found = attacks.robust_accuracy(KEY, linear, X, Y, eps=EPS[norm], batch_size=25, **options)
    truth = np.array([exact(eps=eps, **options) for eps in EPS[norm]])
    assert 0 < truth[2].mean() < truth[0].mean() < 1
    np.testing.assert_array_equal(found.robust, truth)
    np.testing.assert_allclose(found.by_attack["rivals"], truth.mean(axis=1))
    assert all((found.accuracy <= each).all() for each in found.by_attack.values())


def test_a_targeted_attack_reaches_its_class_and_the_best_point_is_kept():
    targets = (Y + 1) % 4
    moved = attacks.pgd(KEY, linear, X, targets, eps=3.0, targeted=True)
    np.testing.assert_array_equal(linear(moved).argmax(axis=1), targets)
    # Steps of this size only ever jump between the ends, which are worse than the start.
    options = {"eps": 1.0, "step_size": 2.0, "random_start": False}
    kept = attacks.pgd(KEY, lambda x: jnp.c_[1 + x**2, 0 * x], [[0.1]], [0], **options)
    assert kept[0, 0] == 0.1


@pytest.mark.slow
@pytest.mark.parametrize("norm", ["linf", "l2"])
def test_square_sees_through_masked_gradients(norm):
    def stairs(images):
        return linear(jnp.round(1000 * images.reshape(len(images), -1)) / 1000)

    x, options = X.reshape(-1, 2, 3, 1), {"eps": EPS[norm][1], "norm": norm}
    moved = attacks.square(KEY, stairs, x, Y, bounds=(0, 1), **options)
    assert length(moved - x, norm).max() <= options["eps"] + 1e-14
    assert 0 <= moved.min() <= moved.max() <= 1
    np.testing.assert_array_equal(attacks.fgsm(stairs, x, Y, **options), x)
    breakable = ~exact(bounds=(0, 1), **options)
    assert (stairs(moved).argmax(axis=1) != Y)[breakable].mean() > 0.5


@pytest.mark.slow
def test_averaging_beats_one_draw_of_a_random_model():
    def noisy(key, x):
        return (
            x
            @ (np.array([[1.0, 0]] * 6) + 3 * jax.random.normal(key, (6, 1)) * np.array([[1, 0]]))
            / 100
        )

    x, y = np.zeros((1, 6)), [0]
    np.testing.assert_allclose(
        attacks.pgd(KEY, noisy, x, y, eps=0.1, draws=400, steps=5), -0.1, 0.2
    )
    assert (attacks.fgsm(partial(noisy, KEY), x, y, eps=0.1) > 0).any()


def test_the_mean_prediction_is_a_mean_of_probabilities():
    def coin(key, x):
        return jnp.where(jax.random.bernoulli(key, 0.25), x, -x)

    def chance(key):
        return jnp.exp(attacks.averaged(key, coin, 20)(jnp.array([[50.0, -50]])))[0, 0]

    assert_mean(jax.vmap(chance)(jax.random.split(KEY, 200)), 0.25)


@pytest.mark.slow
def test_adversarial_training_drops_a_fragile_feature():
    y = RNG.integers(0, 2, 400)
    x = np.c_[2 * y - 1 + 0.5 * RNG.standard_normal(400), np.outer(2 * y - 1, np.full(20, 0.2))]
    problem = KEY, rj.bnn.mlp(2, ()), rj.bnn.Categorical(), x, y

    def robust_share(**options):
        fitted, _ = rj.bnn.single(*problem, **options)
        moved = attacks.fgsm(partial(fitted.predict, KEY), x, y, eps=0.4)
        return rj.metrics.accuracy(fitted.predict(KEY, moved), y)

    # The first feature alone withstands the attack with probability Phi(0.6 / 0.5) = 0.885.
    trained = robust_share(transform=partial(attacks.adversarial_training, eps=0.4))
    assert abs(trained - 0.885) < 5 * np.sqrt(0.885 * 0.115 / 400)
    assert robust_share() < 0.5


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"x": np.uint8(255 * X)}, "not uint8"),
        ({"x": 255 * X}, "within bounds"),
        ({"y": Y + 1}, "labels"),
        ({"y": Y[:, None]}, "y has shape"),
        ({"eps": -1}, "eps"),
        ({"norm": "l1"}, "norm"),
    ],
)
def test_wrong_input_is_named(change, message):
    with pytest.raises(ValueError, match=message):
        attacks.fgsm(linear, **{"x": X, "y": Y, "eps": 0.1, "bounds": (0, 1)} | change)


def test_wrong_traced_input_is_nan():
    run = jax.jit(lambda y, eps: attacks.pgd(KEY, linear, X[:3], y, eps=eps, steps=2))
    moved = run(np.array([0, 4, 0]), np.array([0.1, 0.1, -1]))
    np.testing.assert_array_equal(np.isnan(moved).all(axis=1), [False, True, True])
