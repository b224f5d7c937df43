"""The parts of `wide`. Each runs in a process of its own, and returns rows of figures."""

import functools
import itertools
import random
import subprocess
import sys
import tempfile
import time
import timeit
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np
import optax
import transformers

import skillgate_jax as sg
from experiments.speed.clock import Clock
from experiments.speed.gpu_ours import made_up_batch
from experiments.speed.ours import Learner, compile_clock, credit_of, forced_rollout, load, peak_gb
from experiments.speed.process import measure
from experiments.speed.workload import LORA_RANK, Figures, Workload, rewards
from skillgate_jax.models.buckets import prompt_bucket, response_bucket
from skillgate_jax.runtime import compilations as compiled_programs

_TINY = transformers.LlamaConfig(
    vocab_size=512,
    hidden_size=64,
    intermediate_size=128,
    num_hidden_layers=2,
    num_attention_heads=2,
    max_position_embeddings=8192,
)
_HYBRID = transformers.Qwen3_5TextConfig(
    vocab_size=8192,
    hidden_size=512,
    intermediate_size=1536,
    num_hidden_layers=4,
    num_attention_heads=4,
    num_key_value_heads=1,
    head_dim=128,
    linear_num_key_heads=2,
    linear_num_value_heads=4,
)
_LENGTHS = ((300, 24), (1800, 144))  # A prompt's and a response's, small and large.
_WORDS = ("merge", "sort", "check", "table", "image", "email", "branch", "query", "resize", "split")


def start(model: str, scratch: Path) -> list[Figures]:
    commands = {
        "`import skillgate_jax`": ["-c", "import skillgate_jax"],
        "`skillgate --help`": ["-m", "skillgate_jax", "--help"],
        "`skillgate train --help`": ["-m", "skillgate_jax", "train", "--help"],
    }
    rows = []
    for name, words in commands.items():
        run = functools.partial(subprocess.check_output, [sys.executable, *words])
        seconds = min(timeit.repeat(run, number=1, repeat=5))
        rows += [{"work": name, "target": "0.5 s", "seconds": seconds}]
    return rows


def first_step(model: str, scratch: Path) -> list[Figures]:
    """From the start of a process to the end of its first update."""
    cache = {"SKILLGATE_CACHE": str(scratch), "JAX_ENABLE_COMPILATION_CACHE": "true"}
    rows = []
    for state, target in (("cold", ""), ("warm", "20 s")):
        began = time.perf_counter()
        measure("wide_parts", "one_step", cache, model=model)
        seconds = time.perf_counter() - began
        rows += [{"work": f"First step, {state} cache", "target": target, "seconds": seconds}]
    return rows


def one_step(model: str) -> None:
    """A step of the default size, with rewards that give an untrained model credit."""
    jax.config.update("jax_compilation_cache_dir", None)  # So that the library chooses its own.
    config = sg.TrainConfig()
    learner = Learner(sg.load_policy(model, config.dtype, lora_rank=config.lora_rank))
    problems = sg.load_suite(config).train[: config.groups_per_step]
    batch = sg.make_batch(sg.rollout(learner.policy, problems, config))
    batch = batch._replace(rewards=np.array(rewards(len(batch.rewards)), np.float32))
    learner.update(batch, credit_of(batch))


def compilations(model: str, scratch: Path) -> list[Figures]:
    """Prompts of 300 to 500 tokens, and 1 to 3 turns of 8 to 48 new and 64 to 96 observed."""
    folder, draw = _random_model(_TINY, scratch), random.Random(0).randint
    learner, steps = Learner(sg.load_policy(folder, "auto", lora_rank=LORA_RANK)), itertools.count()
    varied = [
        Workload(
            prompt_tokens=draw(300, 500),
            new_tokens=draw(8, 48),
            turns=draw(1, 3),
            observed_tokens=draw(64, 96),
        )
        for _ in range(100)
    ]
    one_of_each = {
        (prompt_bucket(work.prompt_tokens - 1), response_bucket(work.response_tokens)): work
        for work in varied
    }
    rows = []
    for name, works, target in (
        ("A step in each pair of buckets", [*one_of_each.values()], ""),
        ("Then steps of varied lengths", varied, "no programs"),
    ):
        before, clock = compiled_programs(), compile_clock(0)
        for work in works:
            _whole_step(learner, work, next(steps))
        clock.end_step()
        row = {"work": name, "size": (len(works), "steps"), "target": target}
        rows += [row | _figures(clock) | {"compilations": compiled_programs() - before}]
    return rows


def skills(model: str, scratch: Path) -> list[Figures]:
    rows, choose = [], random.Random(0).choices
    for count, target in ((200, ""), (20_000, "5 s")):
        for index in range(count):
            folder = scratch / str(count) / f"skill-{index}"
            folder.mkdir(parents=True)
            description, body = (" ".join(choose(_WORDS, k=words)) for words in (30, 600))
            text = f"---\nname: {folder.name}\ndescription: {description}\n---\n{body}\n"
            (folder / "SKILL.md").write_text(text)
        timed = _timed(functools.partial(sg.load_skills, scratch / str(count)))
        rows += [{"work": "Loading skills", "size": (count, "skills"), "target": target, **timed}]
    return rows


def full(model: str, scratch: Path) -> list[Figures]:
    return _whole_steps("Whole step, all weights", model, lora_rank=0)


def delta_net(model: str, scratch: Path) -> list[Figures]:
    return _whole_steps("Whole step, DeltaNet", _random_model(_HYBRID, scratch), LORA_RANK)


def sft(model: str, scratch: Path) -> list[Figures]:
    policy, optimiser = sg.load_policy(model, "auto", lora_rank=LORA_RANK), optax.adam(1e-4)
    train_step, rows = sg.make_train_step(policy, optimiser, sg.supervised_loss), []
    for prompt, response in ((150, 60), (1500, 600)):
        batch = made_up_batch(prompt, response, episodes=4)
        weights = (batch.assistant_mask / batch.assistant_mask.sum()).astype("float32")

        def update(batch: Any = batch, weights: Any = weights) -> None:
            train_step(sg.init_train_state(policy, optimiser), batch, weights)

        size = (prompt + 4 * response, "tokens")
        rows += [{"work": "SFT step", "size": size, **_timed(update, warm_up=True)}]
    return rows


def evaluation(model: str, scratch: Path) -> list[Figures]:
    rows = []
    for tasks in (2, 16):
        config = sg.EvalConfig(model=model, eval_tasks=tasks, max_turns=2, max_turn_tokens=32)
        timed = _timed(functools.partial(sg.evaluate, config, quiet=True))
        rows += [{"work": "Evaluation", "size": (tasks, "tasks"), **timed}]
    return rows


def export(model: str, scratch: Path) -> list[Figures]:
    brief: dict[str, Any] = {"steps": 0, "warm_start": "off", "eval_tasks": 1, "eval_repeats": 1}
    rows = []
    for folder in (_random_model(_HYBRID, scratch), model):
        out = tempfile.mkdtemp(dir=scratch)
        sg.train(sg.TrainConfig(model=folder, out=out, max_turn_tokens=1, **brief), quiet=True)
        timed = _timed(functools.partial(sg.export, out))
        written = sum(file.stat().st_size for file in Path(out, "export").glob("*.safetensors"))
        rows += [{"work": "Merged export", "size": (round(written / 1e6), "MB"), **timed}]
    return rows


def rows_of(part: str, model: str) -> Figures:
    with tempfile.TemporaryDirectory() as scratch:
        return {"rows": globals()[part](model, Path(scratch)), "version": f"JAX {jax.__version__}"}


def _whole_steps(name: str, model: str, lora_rank: int) -> list[Figures]:
    works = [
        Workload(model=model, prompt_tokens=prompt, new_tokens=new, lora_rank=lora_rank)
        for prompt, new in _LENGTHS
    ]
    learner, steps, rows = Learner(load(works[0])), itertools.count(), []
    for work in works:
        timed = _timed(lambda work=work: _whole_step(learner, work, next(steps)), warm_up=True)
        size = (work.prompt_tokens + work.rows * work.response_tokens, "tokens")
        rows += [{"work": name, "size": size, **timed}]
    return rows


def _whole_step(learner: Learner, work: Workload, step: int) -> None:
    batch = sg.make_batch(forced_rollout(learner.policy, work, step))
    learner.update(batch, credit_of(batch))


def _random_model(architecture: Any, scratch: Path) -> str:
    measure("random_model", "write_model", architecture=architecture, folder=scratch / "model")
    return str(scratch / "model")


def _timed(run: Callable[..., object], *, warm_up: bool = False) -> Figures:
    clock = compile_clock(int(warm_up))
    while not clock.done:
        run()
        clock.end_step()
    return _figures(clock)


def _figures(clock: Clock) -> Figures:
    """The peak is the process's so far, so small sizes go first."""
    timed = clock.figures()
    return {
        "seconds": timed["step_seconds"],
        "compile_seconds": timed["compile_seconds"],
        "peak_gb": peak_gb(),
    }
