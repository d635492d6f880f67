"""A user's own posterior and info."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from own_parts import Logistic
from scipy import integrate, stats

import reliability_jax as rj

KEY, Y = jax.random.key(0), np.array([1.0, 2.0, 3.0])
LOG_EVIDENCE = stats.multivariate_normal(cov=np.eye(3) + 1).logpdf(Y)


@pytest.fixture
def joint():
    with jax.numpy_rank_promotion("allow"):
        yield rj.log_joint(rj.models.normal_mean, {"y": Y}, rows="y")


@pytest.mark.slow
def test_a_posterior_with_a_density_has_a_kl_and_a_corrected_loo(joint):
    q = Logistic.of(joint, jnp.array([1.4]), 0.4)
    own, exact = stats.logistic(1.4, 0.4), stats.norm(1.5, 0.5)
    first, second = (
        integrate.quad(lambda z, k=k: own.pdf(z) * (own.logpdf(z) - exact.logpdf(z)) ** k, -30, 30)[
            0
        ]
        for k in (1, 2)
    )
    found = rj.infer.compare(KEY, q, joint, rj.exact.normal_mean(Y, noise_std=1, prior_std=1))
    np.testing.assert_allclose(found.kl, first, atol=5 * ((second - first**2) / 10_000) ** 0.5)
    left_out = stats.norm((Y.sum() - Y) / 3, (4 / 3) ** 0.5).logpdf(Y)
    # The last row's weights leave about a quarter of the draws effective.
    np.testing.assert_allclose(rj.infer.loo(KEY, q, joint).pointwise, left_out, atol=5 / 1000**0.5)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("method", "start"), [("importance", "proposal"), ("smc", "proposal"), ("smc", "init")]
)
def test_it_serves_as_a_proposal_as_does_a_start(joint, method, start):
    given = Logistic.of(joint, jnp.array([1.0]), 0.5) if start == "proposal" else {"mean": 0.0}
    info = getattr(rj.infer, method)(KEY, joint, **{start: given})[1]
    assert abs(info.log_evidence - LOG_EVIDENCE) < 5 * info.log_evidence_standard_error


def test_what_is_missing_or_unused_is_named(joint):
    draws = rj.Posterior.from_draws(joint, {"mean": jnp.zeros(4)})
    with pytest.raises(rj.MissingMethod, match="`log_density`, which SampledPosterior"):
        rj.infer.elbo(KEY, draws, joint, draws=2)
    unsummed = rj.pytree(type("Unsummed", (Logistic,), {"log_density": lambda self, z: z}))
    with pytest.raises(rj.InputError, match="log_density must give a scalar"):
        unsummed.of(joint, jnp.zeros(1), 1.0)
    with pytest.raises(rj.InputError, match="only one of the two"):
        rj.infer.importance(KEY, joint, proposal=draws, init={"mean": 0.0})


def test_an_info_brings_its_own_advice_through_vmap():
    @rj.pytree
    class WalkInfo(rj.infer.Info):
        accepted: jax.Array
        remedies = {"stuck": "Only {accepted.min:.0%} accepted."}  # noqa: RUF012

    def report(share):
        return WalkInfo.judged({"stuck": share < 0.2, "odd": share > 0.8}, accepted=share)

    info = jax.jit(jax.vmap(report))(jnp.array([0.1, 0.5, 0.03, 0.9]))
    assert info.status.ok.tolist() == [False, True, False, False]
    assert rj.infer.summary((None, info)).splitlines() == [
        "1 of 4 fits: The check 'odd' failed.",
        "2 of 4 fits: Only 3% accepted.",
    ]
