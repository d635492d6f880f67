import json
import re
import sys
from pathlib import Path

import jax
import numpy as np
import pytest

import reliability_jax as rj

safetensors = pytest.importorskip("safetensors.numpy", reason="the extra `pretrained` is absent")

KEY = jax.random.key(0)
NAME = "timm/resnet18.a1_in1k"
CONFIG = {"architecture": "resnet18", "pretrained_cfg": {"mean": [0.5] * 3, "std": [0.25] * 3}}


def narrow_resnet18():
    """timm's arrays, for a width of 2 and 5 classes."""
    rng, shapes = np.random.default_rng(0), {"fc.weight": (5, 16), "fc.bias": (5,)}

    def add(convolution, norm, *shape):
        shapes[f"{convolution}.weight"], shapes[f"{norm}.num_batches_tracked"] = shape, ()
        for part in "weight", "bias", "running_mean", "running_var":
            shapes[f"{norm}.{part}"] = shape[:1]

    add("conv1", "bn1", 2, 3, 7, 7)
    for stage, block in np.ndindex(4, 2):
        name, wide, halves = f"layer{stage + 1}.{block}", 2 << stage, stage > 0 and block == 0
        add(f"{name}.conv1", f"{name}.bn1", wide, wide >> halves, 3, 3)
        add(f"{name}.conv2", f"{name}.bn2", wide, wide, 3, 3)
        if halves:
            add(f"{name}.downsample.0", f"{name}.downsample.1", wide, wide // 2, 1, 1)
    return {name: np.array(rng.random(shape), np.float32) for name, shape in shapes.items()}


ARRAYS = narrow_resnet18()


def written(folder, arrays=ARRAYS, config=CONFIG):
    safetensors.save_file(arrays, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps(config))
    return folder


def test_a_folders_arrays_reach_their_layers(tmp_path):
    network, params = rj.io.load_resnet(written(tmp_path))
    _, state = network.init(KEY, None)
    kernel = params["stage_2_block_1_second"]["kernel"]
    assert kernel[0, 1, 2, 3] == ARRAYS["layer3.1.conv2.weight"][3, 2, 0, 1]
    variance = state["stage_1_block_0_shortcut"]["variance"]
    np.testing.assert_array_equal(variance, ARRAYS["layer2.0.downsample.1.running_var"])
    np.testing.assert_array_equal(params["output"]["kernel"], ARRAYS["fc.weight"].T)
    _, params = rj.io.load_resnet(str(tmp_path), outputs=3)
    np.testing.assert_array_equal(params["output"]["kernel"], np.zeros((16, 3)))


@pytest.mark.parametrize(
    ("arrays", "config", "message"),
    [
        (ARRAYS, CONFIG | {"architecture": "resnetblur18"}, "reads only"),
        (ARRAYS, CONFIG | {"model_args": {"act_layer": "silu"}}, "model_args"),
        (ARRAYS, CONFIG | {"architecture": "resnet34"}, "lacks layer1.2"),
        (ARRAYS, {"model_type": "resnet"}, "not the configuration of a timm model"),
        (ARRAYS | {"extra": np.ones(1)}, CONFIG, "holds extra"),
        (ARRAYS | {"bn1.bias": np.ones(3)}, CONFIG, "wrong shape"),
        ({"other": np.ones(1)}, CONFIG, "holds no ResNet"),
    ],
)
def test_another_model_is_refused(tmp_path, arrays, config, message):
    with pytest.raises(rj.InputError, match=message):
        rj.io.load_resnet(written(tmp_path, arrays, config))


def test_what_is_missing_or_cut_short_is_named(tmp_path, monkeypatch):
    with pytest.raises(OSError, match=r"a folder that holds config\.json"):
        rj.io.load_resnet(tmp_path)
    path = written(tmp_path) / "model.safetensors"
    path.write_bytes(path.read_bytes()[:-10])
    with pytest.raises(rj.InputError, match="not a whole"):
        rj.io.load_resnet(tmp_path)
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    with pytest.raises(ImportError, match=r"reliability-jax\[pretrained\]"):
        rj.io.load_resnet(NAME)


@pytest.fixture
def downloaded():
    hub = pytest.importorskip("huggingface_hub", reason="the extra `pretrained` is absent")
    if not isinstance(hub.try_to_load_from_cache(NAME, "model.safetensors"), str):
        pytest.skip(f"the weights are not here: rj.io.load_resnet({NAME!r}) downloads them")


@pytest.mark.slow
@pytest.mark.exhaustive
@pytest.mark.optimised
def test_the_tutorials_sets_cover_until_it_is_attacked(downloaded):
    page = (Path(__file__).parents[2] / "docs/tutorial-cnn.md").read_text("utf-8")
    names = {}
    with jax.enable_x64(False), jax.numpy_rank_promotion("allow"):
        exec(re.search(r"```py\n(.*?)```", page, re.DOTALL)[1], names)
    # Chance moves the coverage through both the calibration rows and the test rows.
    least = 0.98 - 5 * (0.98 * 0.02 * (1 / 400 + 1 / 497)) ** 0.5
    assert names["info"].ok
    assert names["found"]["attacked"][2] < least <= names["found"]["clean"][2]


@pytest.mark.slow
@pytest.mark.exhaustive
@pytest.mark.optimised
def test_the_logits_and_features_are_pytorchs(downloaded):
    timm, torch = map(pytest.importorskip, ("timm", "torch"))
    from sklearn.datasets import load_sample_images

    x = np.stack(load_sample_images().images)[:, 100:324, 200:424]
    model = timm.create_model(f"hf-hub:{NAME}", pretrained=True).eval()
    mean, std = (np.float32(model.pretrained_cfg[name]) for name in ("mean", "std"))
    with torch.no_grad():
        maps = model.forward_features(
            torch.tensor((x / np.float32(255) - mean) / std).movedim(3, 1)
        )
        logits, features = model.forward_head(maps), maps.mean((2, 3))
    with jax.enable_x64(False):
        network, params = rj.io.load_resnet(NAME)
        fitted, _ = rj.bnn.single(KEY, network, rj.bnn.Categorical(), x, [0, 1], epochs=0)
        found = fitted.outputs(x)[0]
        print(f"the logits differ by {abs(found - logits.numpy()).max():.1e}")
        np.testing.assert_allclose(found, logits, 0, 1e-4)
        np.testing.assert_allclose(rj.bnn.features(network, params, x), features, 0, 1e-4)
