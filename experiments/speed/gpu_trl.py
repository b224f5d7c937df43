"""TRL's side of the GPU benchmark: `agentic` steps of its GRPOTrainer, on random weights."""

import itertools
import statistics
import tempfile
from typing import Any

import datasets
import peft
import tokenizers
import torch
import transformers
import trl

from experiments.speed import gpu_workload as work
from experiments.speed.trl_peer import Clock
from experiments.speed.workload import GROUP_SIZE, KL_COEF, LEARNING_RATE, rewards


def agentic(variant: str, steps: int) -> dict[str, Any]:
    """`variant` is "BACK_END/ROWS": generate or continuous_batching, and rows in a backward."""
    back_end, rows = variant.split("/")
    clock, trained = Clock(), []

    def rollout(prompts: list[str], trainer: Any) -> dict[str, Any]:
        episodes = _play(prompts, trainer)
        trained.append(sum(map(sum, episodes["env_mask"])))
        return episodes

    def score(completion_ids: list[list[int]], **_: Any) -> list[float]:
        return rewards(len(completion_ids))

    with tempfile.TemporaryDirectory() as folder:
        model = transformers.AutoModelForCausalLM.from_config(work.QWEN3_SMALL, dtype="bfloat16")
        model.save_pretrained(folder)
        prompts = [str(index) for index in range((steps + 1) * work.GROUPS)]
        trl.GRPOTrainer(
            model=folder,
            processing_class=_tokenizer(),
            reward_funcs=score,
            rollout_func=rollout,
            args=_config(folder, back_end, int(rows), steps + 1),
            peft_config=peft.LoraConfig(
                r=work.LORA_RANK, lora_alpha=2 * work.LORA_RANK, target_modules="all-linear"
            ),
            train_dataset=datasets.Dataset.from_dict({"prompt": prompts}),
            callbacks=[clock],
        ).train()
    seconds = [end - start for start, end in itertools.pairwise(clock.marks)]
    return {
        "step_seconds": statistics.median(seconds[1:]),
        "seconds": seconds,
        "peak_gb": torch.cuda.max_memory_allocated() / 1e9,
        "trained_tokens": min(trained),
        "version": f"TRL {trl.__version__}, torch {torch.__version__}",
    }


def _play(prompts: list[str], trainer: Any) -> dict[str, Any]:
    """TRL's own tool loop, with forced lengths: each turn generates from the whole history."""
    starts = [work.random_tokens(work.PROMPT_TOKENS, prompt) for prompt in prompts]
    responses: list[list[int]] = [[] for _ in prompts]
    masks: list[list[int]] = [[] for _ in prompts]
    for turn in range(work.TURNS):
        for row, (response, mask) in enumerate(zip(responses, masks, strict=True)):
            response += work.random_tokens(work.OBSERVED_TOKENS * (turn > 0), (row, turn))
            mask += [0] * (len(response) - len(mask))
        histories = [start + response for start, response in zip(starts, responses, strict=True)]
        turns = trainer._generate_single_turn(histories, None, 1)[0]
        for response, mask, tokens in zip(responses, masks, turns, strict=True):
            response += tokens
            mask += [1] * len(tokens)
    return {"prompt_ids": starts, "completion_ids": responses, "logprobs": None, "env_mask": masks}


def _config(folder: str, back_end: str, rows: int, steps: int) -> Any:
    continuous = back_end == "continuous_batching"
    return trl.GRPOConfig(
        output_dir=folder,
        use_cpu=not torch.cuda.is_available(),
        bf16=True,
        model_init_kwargs={"dtype": "bfloat16"},
        gradient_checkpointing=False,
        num_generations=GROUP_SIZE,
        per_device_train_batch_size=rows,
        gradient_accumulation_steps=work.GROUPS * GROUP_SIZE // rows,
        max_completion_length=work.NEW_TOKENS,
        generation_kwargs={"eos_token_id": -1}
        if continuous
        else {"min_new_tokens": work.NEW_TOKENS},
        use_transformers_continuous_batching=continuous,
        beta=KL_COEF,
        learning_rate=LEARNING_RATE,
        max_steps=steps,
        save_strategy="no",
        logging_strategy="no",
        report_to="none",
        disable_tqdm=True,
    )


def _tokenizer() -> Any:
    """TRL needs one for its special tokens. No text goes through it."""
    words = tokenizers.models.WordLevel({"<pad>": 0, "<end>": 1}, unk_token="<pad>")
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizers.Tokenizer(words), pad_token="<pad>", eos_token="<end>"
    )
