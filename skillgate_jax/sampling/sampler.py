"""Decodes together whichever episodes are waiting for their next turn."""

import asyncio
import collections
import dataclasses
import heapq
import time
from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

from skillgate_jax.errors import UserError
from skillgate_jax.models.decoder import Decoder
from skillgate_jax.models.precision import on_cpu
from skillgate_jax.runtime import explaining_memory
from skillgate_jax.sampling import decoding, guessing
from skillgate_jax.sampling.pool import Pool

TurnEnd = Literal["stopped", "length", "timeout"]
# Turns of the event loop in which an episode with instant tools, or the next group, gets to ask.
# Batches are then the same in every run, whatever the timing.
_SETTLE = 16
# While guesses are checked, a tool's result up to this long takes their place in the same passes.
_SHORT_RESULT = 4 * guessing.WIDTH


class Sampled(NamedTuple):
    """One turn: its tokens, the stop token included, and their log-probabilities."""

    tokens: list[int]
    log_probs: list[float]
    end: TurnEnd


@dataclasses.dataclass
class _Rollout:
    seed: np.ndarray
    tokens: list[int]  # From its prompt's last token on.


@dataclasses.dataclass
class _Request:
    rollout: _Rollout
    budget: int
    deadline: float
    done: asyncio.Future[Sampled]
    tokens: list[int] = dataclasses.field(default_factory=list)
    log_probs: list[float] = dataclasses.field(default_factory=list)


class Sampler:
    """Groups of rollouts under one set of weights.

    A group's prompt is prefilled once and stored once, and each rollout keeps its keys and values
    from turn to turn. A finished group's slot goes to the next. Nothing outlives the sampler, so
    nothing can outlive an update of the weights.

    On a CPU it checks several guessed tokens in a pass, whenever guesses are right often enough.

    Args:
        model: The weights to sample from; those of `Decoder.for_sampling` are fastest.
        slots: How many groups are open at a time.
        group_size: The rollouts of each.
        stop_ids: Any of these ends a turn.
        temperature: Divides the logits, in the reported log-probabilities too.
        presence_penalty: Taken off the logits of the tokens that a turn already has.
    """

    def __init__(
        self,
        model: Decoder,
        slots: int,
        group_size: int,
        stop_ids: Sequence[int],
        temperature: float = 1.0,
        presence_penalty: float = 0.0,
    ):
        self._pool, self._vocabulary = Pool(model, slots, group_size), model.embed_tokens.shape[0]
        self._rules = decoding.Rules._make(
            [np.array(stop_ids, np.int32), np.float32(temperature), np.float32(presence_penalty)]
        )
        # A wrong guess cannot be taken out of DeltaNet's memory, and would be penalised as said.
        guesses = on_cpu() and model.delta_layers is None and not presence_penalty
        self._guesser = guessing.Guesser() if guesses else None
        self._free, self._vacancies = list(range(slots)), asyncio.Semaphore(slots)
        self._new_prompts: dict[int, Sequence[int]] = {}
        self._rollouts: dict[int, _Rollout] = {}
        self._requests: dict[int, _Request] = {}
        self._driver: asyncio.Task[None] | None = None

    async def open(self, prompt: Sequence[int], seeds: np.ndarray) -> list[int]:
        """Waits for a slot, and gives a row for each seed: two 32-bit words that fix its draws."""
        await self._vacancies.acquire()
        slot = heapq.heappop(self._free)
        self._new_prompts[slot] = prompt[:-1]
        rows = dict(enumerate(seeds, start=slot * self._pool.members))
        self._rollouts |= {row: _Rollout(seed, [prompt[-1]]) for row, seed in rows.items()}
        return list(rows)

    def close(self, row: int) -> None:
        """Gives up a row, once. With its group's last row goes the slot."""
        del self._rollouts[row]
        self._requests.pop(row, None)
        slot = row // self._pool.members
        if all(other // self._pool.members != slot for other in self._rollouts):
            self._new_prompts.pop(slot, None)
            heapq.heappush(self._free, slot)
            self._vacancies.release()

    async def sample(
        self, row: int, new_tokens: Sequence[int], budget: int, deadline: float = float("inf")
    ) -> Sampled:
        """Appends `new_tokens` to a row and samples its next turn.

        The turn has between 1 and `budget` tokens, and is cut off at the first burst that ends
        after `deadline` on the monotonic clock.
        """
        rollout, done = self._rollouts[row], asyncio.get_running_loop().create_future()
        rollout.tokens += new_tokens
        self._requests[row] = _Request(rollout, budget, deadline, done)
        if self._driver is None:
            self._driver = asyncio.create_task(self._drive())
        return await done

    async def _drive(self) -> None:
        try:
            while await self._anyone_waits():
                waiting, prompts, self._new_prompts = dict(self._requests), self._new_prompts, {}
                self._pool.keep(self._rollouts)
                # In a thread, so that the other episodes' tools run meanwhile.
                burst = await asyncio.to_thread(self._advance, prompts, waiting)
                for row, request in waiting.items():
                    if self._requests.get(row) is request:
                        self._deliver(row, request, burst)
        except asyncio.CancelledError:
            pass  # A cancelled task keeps its traceback, and with it the caches and the weights.
        except Exception as error:
            for request in self._requests.values():
                if not request.done.done():
                    request.done.set_exception(error)
            self._requests.clear()
        finally:
            self._driver = None

    async def _anyone_waits(self) -> bool:
        for _ in range(_SETTLE):
            await asyncio.sleep(0)
        return bool(self._requests)

    @explaining_memory("Sampling", "--decode_rows, --group_size or --max_episode_tokens")
    def _advance(
        self, prompts: dict[int, Sequence[int]], waiting: dict[int, _Request]
    ) -> decoding.Burst:
        self._pool.admit(prompts)
        if (guesser := self._guesser) is None:
            return self._decode(waiting)
        for prompt in prompts.values():
            guesser.read(prompt)
        pasts = {row: request.rollout.tokens for row, request in waiting.items()}
        for row, past in pasts.items():
            guesser.read(past, int(self._pool.lengths[row]) + 1)
        repays = self._pool.repays_guessing(len(waiting), guesser.expected_tokens())
        burst = self._decode(waiting, guesser if repays else None)
        guesser.learn((past, burst.of(row)[0]) for row, past in pasts.items())
        return burst

    def _decode(
        self, waiting: dict[int, _Request], guesser: guessing.Guesser | None = None
    ) -> decoding.Burst:
        self._pool.feed(self._unseen(waiting, more_than=_SHORT_RESULT if guesser else 0))
        count = len(self._pool.lengths)
        last, budgets = np.zeros((2, count), np.int32)
        seeds = np.zeros((count, 2), np.uint32)
        said = np.zeros((count, self._vocabulary), bool) if self._rules.presence_penalty else None
        for row, request in waiting.items():
            last[row], seeds[row] = request.rollout.tokens[-1], request.rollout.seed
            budgets[row] = request.budget - len(request.tokens)
            if said is not None:
                said[row, request.tokens] = True
        guesses = self._guesses(waiting, guesser) if guesser else None
        rows = decoding.Rows._make([last, budgets, seeds, said, guesses])
        return self._pool.decode(rows, self._rules)

    def _guesses(self, waiting: dict[int, _Request], guesser: guessing.Guesser) -> decoding.Guesses:
        known = np.ones(len(self._pool.lengths), np.int32)
        inputs = np.zeros((len(known), guessing.WIDTH), np.int32)
        for row, request in waiting.items():
            seen, tokens = int(self._pool.lengths[row]), request.rollout.tokens
            inputs[row], known[row] = guesser.completed(tokens, seen), len(tokens) - seen
        return decoding.Guesses._make([inputs, known])

    def _unseen(
        self, waiting: dict[int, _Request], more_than: int
    ) -> dict[tuple[int, ...], Sequence[int]]:
        """What rows have yet to see, but for their last token. Siblings often need the same."""
        twins = collections.defaultdict(list)
        for row, request in waiting.items():
            seen, tokens = int(self._pool.lengths[row]), request.rollout.tokens
            if len(tokens) - 1 - seen > more_than:
                twins[row // self._pool.members, seen, tuple(tokens[:-1])].append(row)
        return {tuple(rows): tokens[seen:] for (_, seen, tokens), rows in twins.items()}

    def _deliver(self, row: int, request: _Request, burst: decoding.Burst) -> None:
        tokens, log_probs = burst.of(row)
        if not tokens:  # It is still reading a tool's result.
            return
        # Such a model says the same in every rollout, so no loss would ever show it.
        if not np.isfinite(log_probs).all():
            raise UserError(
                "The model's scores are not finite, so its weights are damaged or training has "
                "diverged. A run's earlier checkpoints are intact; train in another --out, with a "
                "lower --learning_rate."
            )
        request.rollout.tokens += tokens
        request.tokens += tokens
        request.log_probs += log_probs
        end: TurnEnd
        if request.tokens[-1] in self._rules.stop_ids.tolist():
            end = "stopped"
        elif len(request.tokens) == request.budget:
            end = "length"
        elif time.monotonic() > request.deadline or request.done.cancelled():
            end = "timeout"
        else:
            return
        del self._requests[row]
        if not request.done.cancelled():
            request.done.set_result(Sampled(request.tokens, request.log_probs, end))
