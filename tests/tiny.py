"""A tiny random chat model, written as a Hugging Face folder without torch or a network."""

import json

import jax
import numpy as np
import safetensors.numpy
import tokenizers
import transformers

from skillgate_jax.agent.preferences import read_call
from skillgate_jax.agent.prompt import SYSTEM_PROMPT

TEMPLATE = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
VOCABULARY, WIDTH, LAYERS = 384, 32, 2


def write_tokenizer(folder, template=TEMPLATE):
    backend = tokenizers.ByteLevelBPETokenizer()
    corpus = [SYSTEM_PROMPT, read_call("csv-merge"), "system user assistant tool_response"] * 3
    specials = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
    backend.train_from_iterator(corpus, VOCABULARY, show_progress=False, special_tokens=specials)
    # The padding token is the stop token, as it is for SmolLM2.
    transformers.PreTrainedTokenizerFast(
        tokenizer_object=backend._tokenizer,
        eos_token="<|im_end|>",
        pad_token="<|im_end|>",
        chat_template=template,
    ).save_pretrained(folder)


def write_model(folder, *, tied=True, bias=False, seed=0, **config):
    folder.mkdir(parents=True, exist_ok=True)
    write_tokenizer(folder)
    transformers.LlamaConfig(
        vocab_size=VOCABULARY,
        hidden_size=WIDTH,
        intermediate_size=96,
        num_hidden_layers=LAYERS,
        num_attention_heads=4,
        num_key_value_heads=2,
        max_position_embeddings=2048,
        tie_word_embeddings=tied,
        attention_bias=bias,
        **config,
    ).save_pretrained(folder)
    (folder / "generation_config.json").write_text(json.dumps({"eos_token_id": [2, 0]}))
    shapes = {"model.embed_tokens.weight": (VOCABULARY, WIDTH), "model.norm.weight": (WIDTH,)}
    if not tied:
        shapes["lm_head.weight"] = (VOCABULARY, WIDTH)
    for layer in (f"model.layers.{index}" for index in range(LAYERS)):
        for name, outputs in {"q": WIDTH, "k": 16, "v": 16, "o": WIDTH}.items():
            shapes[f"{layer}.self_attn.{name}_proj.weight"] = (outputs, WIDTH)
            if bias:
                shapes[f"{layer}.self_attn.{name}_proj.bias"] = (outputs,)
        for name, shape in {"gate": (96, WIDTH), "up": (96, WIDTH), "down": (WIDTH, 96)}.items():
            shapes[f"{layer}.mlp.{name}_proj.weight"] = shape
        for name in ("input_layernorm", "post_attention_layernorm"):
            shapes[f"{layer}.{name}.weight"] = (WIDTH,)
    rng = np.random.default_rng(seed)
    weights = {
        name: rng.normal("norm" in name, 0.2, shape).astype(np.float32)
        for name, shape in shapes.items()
    }
    safetensors.numpy.save_file(weights, folder / "model.safetensors", {"format": "pt"})
    return folder


def nudged(policy, scale, seed=0):
    """The policy with noise added to its trained weights."""
    rng = np.random.default_rng(seed)
    noisy = jax.tree.map(lambda x: x + rng.normal(0, scale, x.shape).astype("f4"), policy.weights)
    return policy.with_weights(noisy)


def assert_trees_close(actual, expected, tolerance=1e-4):
    """Each leaf agrees to `tolerance` of its own largest entry, and is not all zeros."""
    leaves = zip(jax.tree.leaves_with_path(actual), jax.tree.leaves(expected), strict=True)
    for (path, got), wanted in leaves:
        scale = np.abs(wanted).max()
        assert scale > 0, path
        np.testing.assert_allclose(got, wanted, atol=tolerance * scale, rtol=0, err_msg=str(path))
