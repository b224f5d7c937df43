"""A tiny random model of each family, built and saved by transformers itself."""

import torch
import transformers

from skillgate_jax.models.policy import load_policy
from tests.tiny import VOCABULARY, WIDTH, nudged, write_tokenizer

SIZES = {
    "vocab_size": VOCABULARY,
    "hidden_size": WIDTH,
    "intermediate_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 2048,
}
# With heads of 8, this keeps the fastest rotation, blends the next and slows the rest.
LLAMA3_ROPE = {
    "rope_type": "llama3",
    "rope_theta": 1000.0,
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 64,
}
HYBRID = SIZES | {
    "num_hidden_layers": 6,
    "layer_types": ["linear_attention", "linear_attention", "full_attention"] * 2,
    "head_dim": 16,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
    "linear_key_head_dim": 8,
    "linear_value_head_dim": 6,
}
VISION = {"depth": 1, "hidden_size": 8, "intermediate_size": 8, "num_heads": 2, "patch_size": 2}
CONFIGS = {
    "llama3": transformers.LlamaConfig(**SIZES, rope_parameters=LLAMA3_ROPE),
    "qwen2": transformers.Qwen2Config(**SIZES),
    "qwen3": transformers.Qwen3Config(**SIZES, head_dim=16, tie_word_embeddings=True),
    "qwen3_5": transformers.Qwen3_5Config(
        text_config=HYBRID, vision_config=VISION | {"out_hidden_size": WIDTH}
    ),
}


def write_family(folder, family):
    """Saves the model in several shards, and returns it. Qwen3.5 comes with its vision tower."""
    multimodal = family == "qwen3_5"
    auto = (
        transformers.AutoModelForImageTextToText
        if multimodal
        else transformers.AutoModelForCausalLM
    )
    model, random = auto.from_config(CONFIGS[family]).eval(), torch.Generator().manual_seed(0)
    with torch.no_grad():
        for name, weight in model.named_parameters():
            # Slow decay, so that a DeltaNet's matrix still matters many tokens later.
            mean = -3.0 if "A_log" in name else float("norm" in name and weight.mean())
            weight.normal_(mean, 0.2, generator=random)
    model.save_pretrained(folder, max_shard_size="40KB")
    write_tokenizer(folder)
    return model


def adapted(folder, family, dtype="float32"):
    """The family's policy, with adapters that are not zero."""
    write_family(folder, family)
    return nudged(load_policy(folder, dtype, lora_rank=2), scale=0.1)
