"""Kronecker Laplace over all layers: a small ResNet against laplace-torch, and ResNet-18's memory.

laplace-torch has no Kronecker form for batch normalisation, so in the race both hold it fixed.
They hold the head's bias fixed too, unless `--free-bias` is given: we keep its covariance with the
head's kernel, and laplace-torch drops it, so the two would be different approximations.
"""

import argparse
import subprocess
import sys
import time
from functools import partial
from typing import Any

import jax
import numpy as np
from _timing import machine, peak_megabytes, race, report_race, verdict

import reliability_jax as rj

CLASSES, PRIOR_STD, DRAWS = 10, 0.1, 100
# Variances are compared through draws, whose own error is sqrt(2 / draws) = 0.3%.
COMPARED_ROWS, COMPARED_DRAWS = 16, 200_000
KEY, RNG = jax.random.key(0), np.random.default_rng(0)


def images(rows: int) -> Any:
    """Blocks of colour with some noise, 32 x 32."""
    coarse = RNG.random((rows, 4, 4, 3), np.float32).repeat(8, axis=1).repeat(8, axis=2)
    return 0.8 * coarse + 0.2 * RNG.random(coarse.shape, np.float32)


def kronecker(network: rj.bnn.Network, x: Any, y: Any, **options: Any) -> rj.bnn.Laplace:
    """Around given weights."""
    options |= {"subset": "all", "curvature": "kronecker"}
    return rj.bnn.laplace(KEY, network, rj.bnn.Categorical(), x, y, **options)[0]


def with_fixed_norms(
    network: rj.bnn.Network, params: Any, state: Any, free_bias: bool
) -> tuple[Any, Any]:
    """A network whose weights are the kernels and perhaps the head's bias, and those weights."""
    free = {name: {"kernel": own["kernel"]} for name, own in params.items()}
    if free_bias:
        free["output"] = params["output"]

    def apply(free: Any, _: None, x: jax.Array, **options: Any) -> tuple[jax.Array, None]:
        whole = {name: own | free[name] for name, own in params.items()}
        return network.apply(whole, state, x, **options)[0], None

    return rj.bnn.Network(lambda key, x: (free, None), apply), free


def in_torch(params: Any, state: Any) -> Any:
    """The same ResNet-8."""
    import torch
    from resnet import torch_resnet

    model = torch_resnet([1, 1, 1], 16).eval()
    pairs = {"stem": model[0]}
    for stage, block in enumerate(model[2:5]):
        parts = {"first": block.change[0], "second": block.change[2], "shortcut": block.shortcut}
        pairs |= {f"stage_{stage}_block_0_{name}": part for name, part in parts.items()}
    values = [
        (model[-1].weight, params["output"]["kernel"].T),
        (model[-1].bias, params["output"]["bias"]),
    ]
    for name in state:
        (convolution, norm), own = pairs[name], params[name] | state[name]
        norm.requires_grad_(False)
        values += [(convolution.weight, own["kernel"].transpose(3, 2, 0, 1))]
        values += [(norm.weight, own["scale"]), (norm.bias, own["bias"])]
        values += [(norm.running_mean, own["mean"]), (norm.running_var, own["variance"])]
    for tensor, value in values:
        tensor.data = torch.tensor(np.array(value)).contiguous()
    return model


def against_the_peer(rows: int, predictions: int, rounds: int, free_bias: bool) -> None:
    """The fit and the predictions together, each from the same weights and prior."""
    import torch
    from laplace import Laplace

    x, new, network = images(rows), images(predictions), rj.bnn.resnet(CLASSES)
    y = (x[:, 0, 0, 0] * CLASSES).astype(int)
    trained, _ = rj.bnn.single(KEY, network, rj.bnn.Categorical(), x, y, epochs=3, batch_size=32)
    params, state = jax.tree.map(lambda leaf: leaf[0], (trained.params, trained.state))
    network, free = with_fixed_norms(network, params, state, free_bias)
    fit = partial(kronecker, network, x, y, params=free, prior_std=PRIOR_STD, tune_prior=False)

    model = in_torch(params, state)
    model[-1].bias.requires_grad_(free_bias)
    tensors = [torch.tensor(own).permute(0, 3, 1, 2).contiguous() for own in (x, new)]
    loader = torch.utils.data.DataLoader(
        torch.utils.data.TensorDataset(tensors[0], torch.tensor(y)), 128
    )
    latest: dict[str, Any] = {}

    def ours() -> rj.Predictive:
        latest["ours"] = fitted = fit()
        return fitted.predict(KEY, new, draws=DRAWS)

    def peer() -> None:
        latest["peer"] = own = Laplace(
            model, "classification", "all", "kron", prior_precision=PRIOR_STD**-2
        )
        own.fit(loader)
        for batch in tensors[1].split(8):
            own(batch, pred_type="glm", link_approx="mc", n_samples=DRAWS)

    print(f"ResNet-8, {rows:,} images and {predictions} predictions; torch {torch.__version__}")
    report_race("Kronecker Laplace, against laplace-torch", *race(ours, peer, rounds), 1.5)

    drawn = latest["ours"].predict(KEY, new[:COMPARED_ROWS], draws=COMPARED_DRAWS).members.log_probs
    found = np.diff(np.asarray(drawn, float)).var(axis=0)
    slopes, _ = latest["peer"].backend.jacobians(tensors[1][:COMPARED_ROWS])
    wanted = (
        latest["peer"].functional_variance(slopes.diff(dim=1)).diagonal(0, 1, 2).detach().numpy()
    )
    gap = abs(found / wanted - 1).max()
    print(f"variances of logit gaps: at most {gap:.1%} apart (under 5%)  {verdict(gap < 0.05)}")


def resnet_18(rows: int, predictions: int, stem: str) -> None:
    """All of its weights, with the prior from the evidence."""
    start, network = time.perf_counter(), rj.bnn.resnet(CLASSES, (2, 2, 2, 2), 64, stem=stem)
    x, y = images(rows), RNG.integers(CLASSES, size=rows)
    params, state = jax.jit(network.init)(KEY, x[:1])
    fitted = kronecker(network, x, y, params=params, state=state)
    assert np.isfinite(fitted.predict(KEY, images(predictions)).probs).all()
    size, peak = sum(leaf.size for leaf in jax.tree.leaves(params)), peak_megabytes()
    print(
        f"ResNet-18, {size:,} weights, {rows:,} images and {predictions} predictions: "
        f"{time.perf_counter() - start:.0f} s, {peak:.0f} MB (under 6 GB)  {verdict(peak < 6000)}"
    )


def main() -> None:
    """The memory is that of a whole process, so each job has its own."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--job", choices=["peer", "memory"])
    parser.add_argument("--rows", type=int, default=2000)
    parser.add_argument("--predictions", type=int, default=500)
    parser.add_argument("--rounds", type=int, default=1)
    parser.add_argument("--stem", choices=["imagenet", "cifar"], default="imagenet")
    parser.add_argument("--free-bias", action="store_true")
    flags = parser.parse_args()
    if flags.job == "peer":
        against_the_peer(flags.rows, flags.predictions, flags.rounds, flags.free_bias)
    elif flags.job == "memory":
        resnet_18(flags.rows, flags.predictions, flags.stem)
    else:
        print(machine(), flush=True)
        for job in "memory", "peer":
            subprocess.run([sys.executable, *sys.argv, "--job", job], check=True)


if __name__ == "__main__":
    main()
