"""Many small networks against PyTorch, and a Gaussian process's evidence against tinygp."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
import tinygp
import torch
from _timing import machine, measure, race, report_race, seconds

import reliability_jax as rj

NETWORKS, ROWS, BATCH, EPOCHS = 100, 900, 100, 400
# The loop's time is scaled up from this many, since each network costs the same.
LOOPED = 10
RNG = np.random.default_rng(0)


def torch_network() -> torch.nn.Module:
    """8-50-2."""
    return torch.nn.Sequential(torch.nn.Linear(8, 50), torch.nn.ReLU(), torch.nn.Linear(50, 2))


def torch_loss(out: Any, y: Any) -> torch.Tensor:
    """The likelihood of `rj.bnn.Heteroscedastic`, less its constant."""
    variance = torch.nn.functional.softplus(out[..., 1]) + 1e-6
    return ((y - out[..., 0]) ** 2 / variance + variance.log()).mean(dim=-1).sum() / 2


def torch_loop(x: Any, y: Any) -> None:
    """One network after another."""
    for _ in range(LOOPED):
        network = torch_network()
        adam = torch.optim.Adam(network.parameters(), 0.01, weight_decay=1 / ROWS, fused=True)
        for _ in range(EPOCHS):
            for rows in torch.randperm(ROWS).split(BATCH):
                adam.zero_grad()
                torch_loss(network(x[rows]), y[rows]).backward()
                adam.step()


def torch_vmap(x: Any, y: Any) -> None:
    """All at once, each with its own batches."""
    params, _ = torch.func.stack_module_state([torch_network() for _ in range(NETWORKS)])
    forward = torch.func.vmap(partial(torch.func.functional_call, torch_network()))
    adam = torch.optim.Adam(params.values(), 0.01, weight_decay=1 / ROWS, fused=True)
    for _ in range(EPOCHS):
        for rows in torch.rand(NETWORKS, ROWS).argsort().split(BATCH, dim=1):
            adam.zero_grad()
            torch_loss(forward(params, x[rows]), y[rows]).backward()
            adam.step()


def networks() -> None:
    """3,600 steps of Adam for each."""
    x = RNG.standard_normal((ROWS, 8), np.float32)
    y = np.sin(x).sum(axis=1) / 2 + RNG.standard_normal(ROWS, np.float32) / 4
    problem = jax.random.key(0), rj.bnn.mlp(2), rj.bnn.Heteroscedastic(), x, y
    options: Any = {"members": NETWORKS, "epochs": EPOCHS, "batch_size": BATCH}
    timing = measure(partial(rj.bnn.ensemble, *problem, optimizer=optax.adam(0.01), **options), 3)
    tensors = torch.tensor(x), torch.tensor(y)
    loop = seconds(partial(torch_loop, *tensors)) * NETWORKS / LOOPED
    report_race(f"{NETWORKS} networks, against a loop", timing, loop, 45)
    mapped = seconds(partial(torch_vmap, *tensors))
    print(f"torch.func.vmap: {mapped:.3g} s, {mapped / timing.run:.1f} x ours")


def evidence(dtype: Any) -> None:
    """Value and gradient on 2,000 x 8, with a length scale for each input."""
    x = jnp.asarray(RNG.standard_normal((2000, 8)), dtype)
    y, scales = jnp.sin(x).sum(axis=1), jnp.asarray([2.0] * 8 + [1.5, 0.3], dtype)

    def ours(scales: jax.Array, x: jax.Array, y: jax.Array) -> jax.Array:
        kernel = rj.gp.RBF(scales[:8], amplitude=scales[8])
        return rj.gp.condition(kernel, x, y, noise_std=scales[9]).log_evidence

    def peer(scales: jax.Array, x: jax.Array, y: jax.Array) -> jax.Array:
        kernel = scales[8] ** 2 * tinygp.transforms.Linear(
            1 / scales[:8], tinygp.kernels.ExpSquared()
        )
        process = tinygp.GaussianProcess(kernel, x, diag=scales[9] ** 2)
        evidence: jax.Array = process.log_probability(y)
        return evidence

    own, other = (partial(jax.jit(jax.value_and_grad(fn)), scales, x, y) for fn in (ours, peer))
    report_race(f"evidence and gradient, {dtype.__name__}", *race(own, other, 7), 1)
    np.testing.assert_allclose(own()[1], other()[1], np.finfo(dtype).eps ** 0.4)


if __name__ == "__main__":
    print(machine())
    networks()
    evidence(np.float32)
    with jax.enable_x64(True):
        evidence(np.float64)
