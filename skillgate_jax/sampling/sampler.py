"""Decodes together whichever episodes are waiting for their next turn."""

import asyncio
import dataclasses
import time
from collections.abc import Sequence
from typing import Literal, NamedTuple

import jax
import numpy as np

from skillgate_jax.models.buckets import bucket, pad_rows, prompt_bucket
from skillgate_jax.models.decoder import Decoder
from skillgate_jax.models.precision import on_cpu
from skillgate_jax.sampling import cache, decoding

TurnEnd = Literal["stopped", "length", "timeout"]
_FEED_WIDTHS = (16, 64, 256, 1024)


class Sampled(NamedTuple):
    """One turn: its tokens, the stop token included, and their log-probabilities."""

    tokens: list[int]
    log_probs: list[float]
    end: TurnEnd


@dataclasses.dataclass
class _Request:
    budget: int
    deadline: float
    done: "asyncio.Future[Sampled]"
    tokens: list[int] = dataclasses.field(default_factory=list)
    log_probs: list[float] = dataclasses.field(default_factory=list)


class Sampler:
    """Rollouts of a few prompts under one set of weights.

    Each prompt is prefilled once and stored once. With G rollouts of each, row r continues prompt
    r // G, and keeps its keys and values from turn to turn. Nothing outlives the sampler, so
    nothing can outlive an update of the weights.

    Args:
        model: The weights to sample from; `Decoder.packed` ones are fastest.
        prompts: Token ids.
        seeds: Two 32-bit words for each row, which fix its randomness.
        stop_ids: Any of these ends a turn.
        temperature: Divides the logits, in the reported log-probabilities too.
    """

    def __init__(
        self,
        model: Decoder,
        prompts: Sequence[Sequence[int]],
        seeds: np.ndarray,
        stop_ids: Sequence[int],
        temperature: float,
    ):
        # A CPU multiplies a single bfloat16 row ten times slower than two of them.
        rows = max(2, len(seeds))
        self._model = model
        self._seeds = np.resize(seeds, (rows, 2)).astype(np.uint32)
        self._stop_ids = np.array(stop_ids, np.int32)
        self._temperature = np.float32(temperature)
        width = prompt_bucket(max(map(len, prompts)) - 1)
        prefilled = [decoding.prefill(model, *pad_rows([ids[:-1]], width)) for ids in prompts]
        self._shared, self._own = cache.open_rows(prefilled, rows, by_layer=not on_cpu())
        self._lengths = np.zeros(rows, np.int32)
        # The tokens of each row that the model has yet to see.
        self._unseen = [[prompts[row * len(prompts) // rows][-1]] for row in range(rows)]
        self._requests: dict[int, _Request] = {}
        self._driver: asyncio.Task[None] | None = None

    async def sample(
        self, row: int, new_tokens: Sequence[int], budget: int, deadline: float = float("inf")
    ) -> Sampled:
        """Appends `new_tokens` to a row and samples its next turn.

        The turn has between 1 and `budget` tokens, and is cut off at the first burst that ends
        after `deadline` on the monotonic clock.
        """
        self._unseen[row].extend(new_tokens)
        request = _Request(budget, deadline, asyncio.get_running_loop().create_future())
        self._requests[row] = request
        if self._driver is None or self._driver.done():
            self._driver = asyncio.create_task(self._drive())
        return await request.done

    async def _drive(self) -> None:
        try:
            while self._requests:
                waiting = dict(self._requests)
                # In a thread, so that the other episodes' tools run meanwhile.
                burst = await asyncio.to_thread(self._advance, waiting)
                for row, request in waiting.items():
                    self._deliver(row, request, burst)
                await asyncio.sleep(0)  # Episodes with instant tools rejoin the very next batch.
        except Exception as error:
            for request in self._requests.values():
                if not request.done.done():
                    request.done.set_exception(error)
            self._requests.clear()

    def _advance(self, waiting: dict[int, _Request]) -> decoding.Burst:
        self._feed_all_but_last(waiting)
        self._make_room(2)
        # A row that has stopped still writes padding, just past its end.
        room = self._own.capacity - self._lengths - 1
        budgets = np.zeros_like(self._lengths)
        for row, request in waiting.items():
            budgets[row] = min(request.budget - len(request.tokens), room[row])
        last = np.array([tokens[-1] for tokens in self._unseen], np.int32)
        self._own, burst = decoding.decode(
            self._model,
            self._shared,
            self._own,
            last,
            budgets,
            self._seeds,
            self._stop_ids,
            self._temperature,
        )
        burst = jax.device_get(burst)
        self._lengths += burst.counts
        return burst

    def _feed_all_but_last(self, waiting: dict[int, _Request]) -> None:
        while most := max(len(self._unseen[row]) - 1 for row in waiting):
            width = max(w for w in _FEED_WIDTHS if w <= max(most * 1.25, _FEED_WIDTHS[0]))
            chunks: list[list[int]] = [[] for _ in self._unseen]
            for row in waiting:
                chunks[row] = self._unseen[row][:-1][:width]
                del self._unseen[row][: len(chunks[row])]
            tokens, lengths = pad_rows(chunks, width)
            self._make_room(width)
            self._own = decoding.feed(self._model, self._shared, self._own, tokens, lengths)
            self._lengths += lengths

    def _make_room(self, extra: int) -> None:
        needed = int(self._lengths.max()) + extra
        if needed > self._own.capacity:
            # Each capacity compiles anew, which takes long for layers that are unrolled.
            least = 1024 if self._own.by_layer else 128
            self._own = cache.grow(self._own, bucket(needed, least=least, per_octave=1))

    def _deliver(self, row: int, request: _Request, burst: decoding.Burst) -> None:
        count = int(burst.counts[row])
        request.tokens += burst.tokens[row, :count].tolist()
        request.log_probs += burst.log_probs[row, :count].tolist()
        self._unseen[row] = request.tokens[-1:]
        end: TurnEnd
        if request.tokens[-1] in self._stop_ids:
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
