"""Rollouts that follow a plan, and a check of their scores against one plain pass."""

import asyncio

import numpy as np

from skillgate_jax.sampling.sampler import Sampler
from tests.tiny import VOCABULARY

RNG = np.random.default_rng(0)
PROMPTS = [RNG.integers(3, VOCABULARY, size).tolist() for size in (40, 25)]
SEEDS = np.arange(8).reshape(4, 2)
NEVER = [-1]


def play(policy, plans, prompts=PROMPTS, seeds=SEEDS, stop_ids=NEVER, slots=None, **rules):
    """Runs a plan of (observed tokens, budget, pause) for each row; returns each row's turns."""
    size = len(plans) // len(prompts)
    sampler = Sampler(policy.model.for_sampling(), slots or len(prompts), size, stop_ids, **rules)

    async def episode(row, plan):
        turns = []
        for observed, budget, pause in plan:
            if pause:
                await asyncio.sleep(pause)
            turns.append(await sampler.sample(row, observed, budget))
        sampler.close(row)
        return turns

    async def group(index, prompt):
        members = slice(index * size, (index + 1) * size)
        rows = await sampler.open(prompt, seeds[members])
        return await asyncio.gather(*map(episode, rows, plans[members], strict=True))

    async def everyone():
        return await asyncio.gather(*(group(*each) for each in enumerate(prompts)))

    return [turns for played in asyncio.run(everyone()) for turns in played]


def assert_scored_as_in_one_pass(policy, prompt, plan, turns):
    ids, places = list(prompt), []
    for (observed, _, _), turn in zip(plan, turns, strict=True):
        ids += observed
        places += range(len(ids) - 1, len(ids) - 1 + len(turn.tokens))
        ids += turn.tokens
    expected = np.asarray(policy.log_probs([ids]))[0, places]
    np.testing.assert_allclose([p for turn in turns for p in turn.log_probs], expected, atol=1e-4)
