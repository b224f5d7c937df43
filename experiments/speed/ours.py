"""SkillGate's side of the speed benchmark: the sampler and train step that `train` uses."""

import asyncio
import time
from collections.abc import Sequence

import jax
import numpy as np
import optax

from experiments.speed.workload import GROUP_SIZE, KL_COEF, LEARNING_RATE, Workload, report, rewards
from skillgate_jax.agent.trajectory import Stop, TokenRecord, Trajectory
from skillgate_jax.models.policy import Policy, load_policy
from skillgate_jax.sampling.sampler import Sampled, Sampler
from skillgate_jax.skills.slate import Slate
from skillgate_jax.training.batch import make_batch
from skillgate_jax.training.losses import TwoChannelLoss
from skillgate_jax.training.methods import skillgate
from skillgate_jax.training.step import init_train_state, make_train_step


async def sample_group(policy: Policy, prompt: list[int], tokens: int, step: int) -> list[Sampled]:
    seeds = np.random.SeedSequence(step).generate_state(2 * GROUP_SIZE).reshape(-1, 2)
    sampler = Sampler(policy.model.packed(), [prompt], seeds, stop_ids=[], temperature=1.0)
    return await asyncio.gather(*(sampler.sample(row, [], tokens) for row in range(GROUP_SIZE)))


def as_trajectories(prompt: list[int], turns: Sequence[Sampled]) -> list[Trajectory]:
    return [
        Trajectory(
            task_id="speed",
            group=0,
            slate=Slate((), ()),
            messages=[],
            reads=(),
            score=score,
            stop=Stop.TURN_TOKENS,
            tokens=TokenRecord(
                np.array(prompt), np.array(tokens), ((0, len(tokens)),), np.array(log_probs)
            ),
        )
        for (tokens, log_probs, _), score in zip(turns, rewards(len(turns)), strict=True)
    ]


def main(work: Workload) -> None:
    policy = load_policy(work.model, "auto")
    optimiser = optax.chain(optax.clip_by_global_norm(1.0), optax.adamw(LEARNING_RATE))
    train_step = make_train_step(policy, optimiser, TwoChannelLoss(kl_coef=KL_COEF))
    state = init_train_state(policy, optimiser)
    seconds, sampling = [], []
    for step in range(work.warm_up + work.steps):
        text, began = work.prompt(step, policy.tokenizer), time.perf_counter()
        prompt = policy.tokenizer.encode(text, add_special_tokens=False)
        policy = policy.with_weights(state.weights)
        turns = asyncio.run(sample_group(policy, prompt, work.new_tokens, step))
        sampling.append(time.perf_counter() - began)
        batch = make_batch(as_trajectories(prompt, turns))
        state, _ = jax.block_until_ready(train_step(state, batch, skillgate(batch)))
        seconds.append(time.perf_counter() - began)
    report(
        seconds,
        sampling_seconds=sampling,
        setting=policy.model.config.dtype,
        prompt_tokens=len(prompt),
        new_tokens=int(batch.assistant_mask.sum()) // GROUP_SIZE,
        version=f"JAX {jax.__version__}",
    )


if __name__ == "__main__":
    main(Workload.from_command_line())
