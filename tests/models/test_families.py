import copy
import functools
import json

import jax
import numpy as np
import pytest
import safetensors.numpy
import torch
import transformers

from skillgate_jax.errors import UserError
from skillgate_jax.models.config import decoder_config
from skillgate_jax.models.decoder import Decoder
from skillgate_jax.models.loading import load_decoder
from skillgate_jax.models.policy import load_policy
from skillgate_jax.models.random_weights import random_decoder
from tests.models.families import CONFIGS, HYBRID, SIZES, write_family
from tests.tiny import VOCABULARY, assert_trees_close

IDS = np.random.default_rng(0).integers(VOCABULARY, size=(2, 81))


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """The folder of a family's model, and the model in transformers."""

    @functools.cache
    def save(family):
        folder = tmp_path_factory.mktemp(family)
        return folder, write_family(folder, family)

    return save


@pytest.mark.parametrize("family", CONFIGS)
def test_log_probs_and_every_gradient_match_transformers(saved, family, tmp_path):
    folder, model = saved(family)
    policy, model, ids = load_policy(folder), copy.deepcopy(model), torch.tensor(IDS)
    expected = model(ids).logits[:, :-1].log_softmax(-1).gather(-1, ids[:, 1:, None])[..., 0]
    actual, pull_back = jax.vjp(lambda w: policy.with_weights(w).log_probs(IDS), policy.weights)
    np.testing.assert_allclose(actual, expected.detach(), atol=2e-4)

    # Saved as a checkpoint, torch's gradients load with the names and stacking of ours.
    expected.sum().backward()
    for weight in model.parameters():
        weight.data = weight.data if weight.grad is None else weight.grad
    model.save_pretrained(tmp_path)
    wanted = load_decoder(tmp_path, "float32", frozen=False)
    [gradient] = pull_back(np.ones(actual.shape, "f4"))
    assert_trees_close(policy.with_weights(gradient).model, wanted, 3e-4)


def test_the_released_layout_of_qwen3_5_loads_like_the_text_model_alone(saved, tmp_path):
    folder, _ = saved("qwen3_5")
    index = json.loads((folder / "model.safetensors.index.json").read_text())["weight_map"]
    assert len(set(index.values())) > 1
    assert {"language_model", "visual"} <= {name.split(".")[1] for name in index}

    files = [safetensors.numpy.load_file(path) for path in folder.glob("*.safetensors")]
    text = {name.replace("language_model.", ""): x for file in files for name, x in file.items()}
    text["mtp.layers.0.mlp.up_proj.weight"] = np.zeros((48, 32), "f4")  # The draft head.
    safetensors.numpy.save_file(text, tmp_path / "model.safetensors")
    CONFIGS["qwen3_5"].text_config.save_pretrained(tmp_path)
    whole, alone = (load_decoder(path, "float32", frozen=False) for path in (folder, tmp_path))
    jax.tree.map(np.testing.assert_array_equal, whole, alone)


def test_a_missing_shard_is_named(tmp_path):
    write_family(tmp_path, "qwen2")
    shard = min(tmp_path.glob("*.safetensors"))
    shard.unlink()
    with pytest.raises(UserError, match=shard.name):
        load_policy(tmp_path)


def test_padding_changes_no_memory(saved):
    model, run = load_policy(saved("qwen3_5")[0]).model, jax.jit(Decoder.__call__)
    first, second = IDS[:, :12], IDS[:, 12:24]
    whole, _ = run(model, first, np.array([12, 12]))
    cuts = np.array([7, 2])  # The second is shorter than the convolution's tail.
    _, state = run(model, np.where(np.arange(12) < cuts[:, None], first, second), cuts)
    rest = np.stack([np.roll(row, -cut) for row, cut in zip(first, cuts, strict=True)])
    continued, _ = run(model, rest, 12 - cuts, state)
    for row, cut in enumerate(cuts):
        np.testing.assert_allclose(continued[row, : 12 - cut], whole[row, cut:], atol=1e-4)
    _, idle = run(model, second, np.array([0, 0]), state)
    jax.tree.map(np.testing.assert_array_equal, idle.memory, state.memory)


@pytest.mark.parametrize("family", CONFIGS)
def test_random_weights_have_the_shapes_and_types_of_loaded_ones(saved, family):
    loaded = load_decoder(saved(family)[0], "bfloat16", frozen=True)
    made = jax.eval_shape(lambda: random_decoder(CONFIGS[family], "bfloat16", frozen=True))
    assert jax.tree.structure(made) == jax.tree.structure(loaded)
    assert [(x.shape, x.dtype) for x in jax.tree.leaves(made)] == [
        (x.shape, x.dtype) for x in jax.tree.leaves(loaded)
    ]


@pytest.mark.parametrize(
    ("family", "settings", "named"),
    [
        ("qwen3_moe", {}, "qwen3_moe"),
        ("qwen3_5_moe", {}, "qwen3_5_moe"),
        ("qwen2", SIZES | {"use_sliding_window": True, "max_window_layers": 1}, "sliding"),
        ("qwen3", {"rope_parameters": {"rope_type": "yarn", "factor": 4.0}}, "yarn"),
        ("llama", {"hidden_act": "gelu"}, "gelu"),
        ("llama", {"quantization_config": {"quant_method": "fp8"}}, "fp8"),
        ("qwen3_5_text", HYBRID | {"layer_types": HYBRID["layer_types"][::-1]}, "layer_types"),
        ("qwen3_5_text", HYBRID | {"layer_types": ["linear_attention"] * 6}, "layer_types"),
    ],
)
def test_what_is_unsupported_is_refused_by_name(family, settings, named):
    with pytest.raises(UserError, match=named):
        decoder_config(transformers.AutoConfig.for_model(family, **settings), "float32")
