"""Print the seconds of a first fit in this process: `python _first_nuts.py ours` or `numpyro`."""

import sys

import jax
import numpy as np
from _timing import seconds
from numpyro.diagnostics import summary
from numpyro.infer import MCMC, NUTS

from reliability_jax import log_joint, models
from reliability_jax.infer import nuts

RANDOM = np.random.default_rng(0)
X = RANDOM.standard_normal((100, 3), np.float32)
Y = (X.sum(axis=1) + RANDOM.logistic(size=100) > 0).astype(np.int32)
KEY = jax.random.key(0)


def ours() -> object:
    """Four chains of 1,000 and 1,000 steps, and their diagnostics."""
    posterior, info = nuts(KEY, log_joint(models.logistic, {"x": X, "y": Y}))
    return posterior.draws, info


def numpyro() -> object:
    """The same. Vectorised chains with no progress bar are its quickest way."""
    lengths = {"num_warmup": 1000, "num_samples": 1000, "num_chains": 4}
    mcmc = MCMC(NUTS(models.logistic), chain_method="vectorized", progress_bar=False, **lengths)
    mcmc.run(KEY, X, Y)
    return summary(mcmc.get_samples(group_by_chain=True))


if __name__ == "__main__":
    print(seconds({"ours": ours, "numpyro": numpyro}[sys.argv[1]]))
