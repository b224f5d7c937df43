"""A Hugging Face folder of any architecture, with random weights, made offline."""

from pathlib import Path
from typing import Any

import tokenizers
import torch
import transformers

_TEMPLATE = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)


def write_model(architecture: Any, folder: str | Path) -> None:
    """Its tokeniser has a token for each byte, and no text for the model's other ids."""
    torch.manual_seed(0)
    with torch.device("cuda" if torch.cuda.is_available() else "cpu"):
        model = transformers.AutoModelForCausalLM.from_config(architecture, dtype="bfloat16")
    model.save_pretrained(folder)
    backend = tokenizers.ByteLevelBPETokenizer()
    specials = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
    backend.train_from_iterator([], show_progress=False, special_tokens=specials)
    transformers.PreTrainedTokenizerFast(
        tokenizer_object=backend._tokenizer,
        eos_token="<|im_end|>",
        pad_token="<|endoftext|>",
        chat_template=_TEMPLATE,
    ).save_pretrained(folder)
