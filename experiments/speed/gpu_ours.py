"""SkillGate's side of the GPU benchmark: the real sampler and train step, on random weights."""

import asyncio
import statistics
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

import skillgate_kernels as sk
from experiments.speed import gpu_workload as work
from experiments.speed.gpu_process import Figures
from experiments.speed.workload import GROUP_SIZE, KL_COEF, LEARNING_RATE, rewards
from skillgate_jax.agent.trajectory import Stop, TokenRecord, Trajectory
from skillgate_jax.models.policy import Policy
from skillgate_jax.models.random_weights import random_decoder
from skillgate_jax.sampling.sampler import Sampler
from skillgate_jax.skills.slate import Slate
from skillgate_jax.training.batch import Batch, make_batch
from skillgate_jax.training.losses import TwoChannelLoss
from skillgate_jax.training.methods import skillgate
from skillgate_jax.training.step import init_train_state, make_train_step


class Learner:
    """A random model with LoRA, in bfloat16, and the paper's update with its reference pass."""

    def __init__(self, architecture: Any):
        model = random_decoder(architecture, "bfloat16", frozen=True)
        model = model.with_adapters(work.LORA_RANK, 2 * work.LORA_RANK, jax.random.key(0))
        self.policy = Policy(model, tokenizer=None, stop_ids=(), folder=Path())
        optimiser = optax.chain(optax.clip_by_global_norm(1.0), optax.adamw(LEARNING_RATE))
        self._step = make_train_step(self.policy, optimiser, TwoChannelLoss(kl_coef=KL_COEF))
        self._state = init_train_state(self.policy, optimiser)

    def update(self, batch: Batch, credit: sk.Credit) -> Figures:
        self._state, metrics = self._step(self._state, batch, credit)
        if not 0 < metrics["grad_norm"] < np.inf:
            raise RuntimeError(f"The update has no usable gradient: {metrics}")
        return metrics

    def sampler(self, prompts: Sequence[list[int]], seed: int) -> Sampler:
        model = self.policy.with_weights(self._state.weights).model.packed()
        seeds = np.random.SeedSequence(seed).generate_state(2 * GROUP_SIZE * len(prompts))
        return Sampler(model, prompts, seeds.reshape(-1, 2), stop_ids=[], temperature=1.0)


def timed(run: Callable[[int], Figures], steps: int) -> Figures:
    """Times `run(step)`. Step 0 compiles, and is shown apart from the median of the others."""
    seconds = []
    for step in range(steps + 1):
        began = time.perf_counter()
        figures = run(step)
        seconds.append(time.perf_counter() - began)
    peak = (jax.devices()[0].memory_stats() or {}).get("peak_bytes_in_use", 0)
    median = statistics.median(seconds[1:])
    return {"step_seconds": median, "seconds": seconds, "peak_gb": peak / 1e9, **figures}


def limits() -> Figures:
    """This card's rates for a large product, and for a copy with reads and writes counted."""
    if jax.default_backend() != "gpu":
        return {}
    size, repeats = 8192, 50
    matrix = jax.random.normal(jax.random.key(0), (size, size), jnp.bfloat16)
    large = jnp.tile(matrix, (16, 1))

    def seconds(function: Callable, x: jax.Array) -> float:
        def repeat(_: int) -> Figures:
            for _ in range(repeats):
                y = function(x)
            y.block_until_ready()
            return {}

        return timed(repeat, steps=3)["step_seconds"] / repeats

    return {
        "card": jax.devices()[0].device_kind,
        "version": f"JAX {jax.__version__}",
        "flops": 2 * size**3 / seconds(jax.jit(lambda x: x @ x), matrix),
        "bytes_per_second": 2 * large.nbytes / seconds(jax.jit(jnp.negative), large),
    }


def update(
    architecture: Any, prompt: int, response: int, episodes: int, *, shared: bool, steps: int
) -> Figures:
    """One group's update, with every response token trained. Each episode counts its prompt."""
    ids, turn = np.array(work.random_tokens(prompt, "prompt")), ((0, response),)
    records = [
        TokenRecord(ids, np.array(work.random_tokens(response, row)), turn, np.zeros(response))
        for row in range(episodes)
    ]
    batch = _batch(records, episodes)
    credit = skillgate(batch)
    if not shared:
        batch = batch._replace(prompts=batch.prompts * episodes, group_ids=np.arange(episodes))
    learner = Learner(architecture)
    figures = timed(lambda _: {"grad_norm": learner.update(batch, credit)["grad_norm"]}, steps)
    return figures | {"tokens_per_second": episodes * (prompt + response) / figures["step_seconds"]}


def agentic(steps: int) -> Figures:
    """Whole steps: sampling over several turns, the reference pass and the update."""
    learner = Learner(work.QWEN3_SMALL)

    async def play(step: int) -> list[TokenRecord]:
        prompts = [work.random_tokens(work.PROMPT_TOKENS, (step, n)) for n in range(work.GROUPS)]
        sampler, rows = learner.sampler(prompts, step), range(work.GROUPS * GROUP_SIZE)
        return await asyncio.gather(*(_episode(sampler, r, prompts[r // GROUP_SIZE]) for r in rows))

    def whole_step(step: int) -> Figures:
        began = time.perf_counter()
        batch = _batch(asyncio.run(play(step)), GROUP_SIZE)
        sampling = time.perf_counter() - began
        return {
            "sampling_seconds": sampling,
            "sampler_gap": learner.update(batch, skillgate(batch))["sampler_gap"],
            "trained_tokens": int(batch.assistant_mask.sum()),
        }

    return timed(whole_step, steps)


def decoding(architecture: Any, groups: int) -> Figures:
    """Decodes from the middle of `agentic` episodes, and counts the bytes that it must read."""
    observed, tokens, steps, rows = 256, 128, 3, groups * GROUP_SIZE
    learner = Learner(architecture)
    sampler = learner.sampler([work.random_tokens(work.PROMPT_TOKENS, n) for n in range(groups)], 0)

    async def turn(step: int) -> Figures:
        fed = work.random_tokens(observed * (step == 0), "observed")
        await asyncio.gather(*(sampler.sample(row, fed, tokens) for row in range(rows)))
        return {}

    figures = timed(lambda step: asyncio.run(turn(step)), steps)
    config, own = learner.policy.model.config, observed + tokens * (1 + steps / 2)
    per_token = config.blocks * architecture.num_key_value_heads * config.head_width * 2 * 2
    weights = sum(x.nbytes for x in jax.tree.leaves(learner.policy.model))
    read = weights + per_token * (groups * work.PROMPT_TOKENS + rows * own)
    rate = tokens / figures["step_seconds"]
    return figures | {"tokens_per_second": rows * rate, "bytes_per_second": read * rate}


async def _episode(sampler: Sampler, row: int, prompt: list[int]) -> TokenRecord:
    tokens: list[int] = []
    log_probs: list[float] = []
    spans = []
    for turn in range(work.TURNS):
        observed = work.random_tokens(work.OBSERVED_TOKENS * (turn > 0), (row, turn))
        sampled = await sampler.sample(row, observed, work.NEW_TOKENS)
        tokens += observed + sampled.tokens
        log_probs += [0.0] * len(observed) + sampled.log_probs
        spans.append((len(tokens) - len(sampled.tokens), len(tokens)))
    return TokenRecord(np.array(prompt), np.array(tokens), tuple(spans), np.array(log_probs))


def _batch(records: Sequence[TokenRecord], group_size: int) -> Batch:
    return make_batch(
        [
            Trajectory(
                task_id="speed",
                group=row // group_size,
                slate=Slate((), ()),
                messages=[],
                reads=(),
                score=rewards(group_size)[row % group_size],
                stop=Stop.TURN_TOKENS,
                tokens=record,
            )
            for row, record in enumerate(records)
        ]
    )
