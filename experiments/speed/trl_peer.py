"""TRL's side of the speed benchmark. It runs in an environment of its own."""

import itertools
import tempfile
import time
from typing import Any

import datasets
import torch
import transformers
import trl

from experiments.speed.workload import GROUP_SIZE, KL_COEF, LEARNING_RATE, Workload, report, rewards


class Clock(transformers.TrainerCallback):
    def __init__(self) -> None:
        self.marks: list[float] = []

    def on_train_begin(self, *_: Any, **__: Any) -> None:
        self.marks.append(time.perf_counter())

    on_step_end = on_train_begin


def main(work: Workload, folder: str) -> None:
    """`work.variant` is "PRECISION/ROWS": float32, autocast or bfloat16, and rows in a backward."""
    precision, rows = work.variant.split("/")
    tokenizer = transformers.AutoTokenizer.from_pretrained(work.model)
    steps, clock, lengths = work.warm_up + work.steps, Clock(), set[tuple[int, int]]()

    def score(prompts: list[str], completion_ids: list[list[int]], **_: Any) -> list[float]:
        lengths.update((len(tokenizer.encode(prompts[0])), len(ids)) for ids in completion_ids)
        return rewards(len(completion_ids))

    config = trl.GRPOConfig(
        output_dir=folder,
        use_cpu=not torch.cuda.is_available(),
        bf16=precision != "float32",
        model_init_kwargs={"dtype": "bfloat16" if precision == "bfloat16" else "float32"},
        gradient_checkpointing=False,
        num_generations=GROUP_SIZE,
        per_device_train_batch_size=int(rows),
        gradient_accumulation_steps=GROUP_SIZE // int(rows),
        max_completion_length=work.new_tokens,
        generation_kwargs={"min_new_tokens": work.new_tokens},
        beta=KL_COEF,
        learning_rate=LEARNING_RATE,
        max_steps=steps,
        save_strategy="no",
        logging_strategy="no",
        report_to="none",
        disable_tqdm=True,
    )
    prompts = [work.prompt(step, tokenizer) for step in range(steps)]
    trl.GRPOTrainer(
        model=work.model,
        reward_funcs=score,
        args=config,
        train_dataset=datasets.Dataset.from_dict({"prompt": prompts}),
        callbacks=[clock],
    ).train()
    [(prompt_tokens, new_tokens)] = lengths
    report(
        [end - start for start, end in itertools.pairwise(clock.marks)],
        setting=f"{precision}, {rows} rows a pass",
        prompt_tokens=prompt_tokens,
        new_tokens=new_tokens,
        version=f"TRL {trl.__version__}, torch {torch.__version__}",
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Workload.from_command_line(), scratch)
