"""Flax NNX decoders, LoRA and Hugging Face checkpoints."""
