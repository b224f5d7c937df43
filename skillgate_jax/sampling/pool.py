"""Rows on the device that rollouts take turns to use, and the cheapest way to advance some."""

from collections.abc import Collection, Mapping, Sequence

import jax
import numpy as np

from skillgate_jax.models.buckets import bucket, pad_rows, prompt_bucket
from skillgate_jax.models.decoder import Decoder
from skillgate_jax.models.precision import on_cpu
from skillgate_jax.models.sharding import ROWS, ways
from skillgate_jax.models.state import Segment
from skillgate_jax.sampling import cache, decoding, guessing
from skillgate_jax.sampling.cache import Cache

_FEED_WIDTHS = (16, 64, 256, 1024)
# A pass costs this many tokens' worth before its first token, for reading the weights.
CPU_OVERHEAD, ACCELERATOR_OVERHEAD = 32, 1024
_FEW = 2  # The rows of the smallest batch. A CPU multiplies one bfloat16 row far slower than two.


class Pool:
    """`slots` prompts, each with `members` rows: row r continues the prompt in slot r // members.

    Attributes:
        lengths: How many tokens after its prompt each row has been shown.
    """

    def __init__(self, model: Decoder, slots: int, members: int):
        self._model, self._mesh, self._ways = model, model.mesh, ways(model.mesh, ROWS)
        slots += -slots % self._ways
        self.members = max(members, -(-_FEW // slots))
        self.lengths = np.zeros(slots * self.members, np.int32)
        self._prompt_lengths = np.zeros(slots, np.int32)
        self._by_layer = not on_cpu()
        self._past: tuple[Segment, Cache] | None = None

    def keep(self, rows: Collection[int]) -> None:
        """Forgets every other row, so that the room they took can be given up."""
        kept = np.isin(np.arange(len(self.lengths)), list(rows))
        self.lengths *= kept
        self._prompt_lengths *= kept.reshape(-1, self.members).any(-1)

    def admit(self, prompts: Mapping[int, Sequence[int]]) -> None:
        """Prefills prompts into their slots, as many at a time as there are devices for rows."""
        slots = list(prompts)
        for slot in slots:
            self._prompt_lengths[slot] = len(prompts[slot])
            self.lengths.reshape(-1, self.members)[slot] = 0
        for first in range(0, len(slots), self._ways):
            batch = np.resize(np.array(slots[first : first + self._ways], np.int32), self._ways)
            width = prompt_bucket(int(self._prompt_lengths[batch].max()))
            state = decoding.prefill(
                self._model, *pad_rows([prompts[s] for s in batch.tolist()], width)
            )
            sizes = len(self._prompt_lengths), len(self.lengths)
            self._past = self._past or cache.blank(state, *sizes, self._by_layer, self._mesh)
            shared, own = self._with_room(1)
            shared, memory = cache.with_prompts(shared, own.memory, state, batch, self._mesh)
            self._past = shared, own._replace(memory=memory)

    def feed(self, chunks: Mapping[tuple[int, ...], Sequence[int]]) -> None:
        """Shows rows tokens that they did not sample. The rows of a key have the same past."""
        overhead = CPU_OVERHEAD if on_cpu() else ACCELERATOR_OVERHEAD

        def cost(count: int, rows: int) -> int:
            return sum(rows * width + overhead for width in _widths(count))

        by_row = {row: tokens for rows, tokens in chunks.items() for row in rows}
        together = cost(max(map(len, chunks.values()), default=0), len(self.lengths))
        if self._ways > 1 or together <= sum(cost(len(tokens), 1) for tokens in chunks.values()):
            self._feed([by_row.get(row, ()) for row in range(len(self.lengths))])
        else:
            for rows, tokens in chunks.items():
                self._feed([tokens], rows)

    def repays_guessing(self, busy: int, expected_tokens: float) -> bool:
        """Whether a wide pass on a CPU costs less than decoding that many tokens one by one."""
        rows = _FEW if self._run_apart(busy) else len(self.lengths)
        return rows * guessing.WIDTH + CPU_OVERHEAD < (rows + CPU_OVERHEAD) * expected_tokens

    def decode(self, rows: decoding.Rows, rules: decoding.Rules) -> decoding.Burst:
        """Samples a burst, which is one pass if the rows have guesses."""
        sample = decoding.check_guesses if rows.guesses else decoding.decode
        known, width = (rows.guesses.known, guessing.WIDTH) if rows.guesses else (1, 1)
        shared, own = self._with_room(width + 1)
        # A row that has stopped still writes padding, just past its end.
        room = cache.capacity(own.segment) - self.lengths - 1
        rows = rows._replace(budgets=np.minimum(rows.budgets, room))  # type: ignore[arg-type]
        busy = np.flatnonzero(rows.budgets)
        if self._run_apart(len(busy)):
            few = np.resize(busy, _FEW).astype(np.int32)
            rows = jax.tree.map(lambda x: x[few], rows)
            part, burst = sample(self._model, *cache.taken(shared, own, few), rows, rules)
            own = cache.put_back(own, part, few)
            burst = jax.tree.map(lambda x: _spread(np.asarray(x), few, len(room)), burst)
        else:
            own, burst = sample(self._model, shared, own, rows, rules)
            burst = jax.device_get(burst)
        self._past = shared, own
        self.lengths += np.minimum(known - 1, width) + burst.counts
        return burst

    def _run_apart(self, busy: int) -> bool:
        """On a CPU, one or two stragglers run without the rest."""
        return on_cpu() and self._ways == 1 and busy <= _FEW < len(self.lengths)

    def _feed(self, chunks: Sequence[Sequence[int]], twins: Sequence[int] = ()) -> None:
        """Feeds every row its chunk, or else one chunk to one of some `twins`, for all to copy."""
        widths, start = _widths(max(map(len, chunks))), 0
        if not widths:
            return
        shared, own = self._with_room(sum(widths))
        prompts, part = cache.taken(shared, own, np.int32(twins[:1])) if twins else (shared, own)
        for width in widths:
            pieces = pad_rows([tokens[start : start + width] for tokens in chunks], width)
            part, start = decoding.feed(self._model, prompts, part, *pieces), start + width
        for row in twins:
            own = cache.put_back(own, part, np.array([row], np.int32))
        self._past = shared, own if twins else part
        self.lengths[list(twins) or slice(None)] += np.array([len(tokens) for tokens in chunks])

    def _with_room(self, extra: int) -> tuple[Segment, Cache]:
        """The past, sized for its longest rows and `extra` more tokens, with their lengths."""
        assert self._past is not None, "No prompt has been admitted."
        (shared, own), self._past = self._past, None  # So that the old arrays can be freed.
        room = room_for(int(self.lengths.max()) + extra)
        held = cache.capacity(own.segment)
        room = held if room <= held < 4 * room else room  # Padding alone must not make it flap.
        shared = self._sized(
            shared, self._prompt_lengths, prompt_bucket(int(self._prompt_lengths.max()))
        )
        return shared, own._replace(segment=self._sized(own.segment, self.lengths, room))

    def _sized(self, segment: Segment, lengths: np.ndarray, room: int) -> Segment:
        segment = Segment._make([*segment[:2], np.tile(lengths, (self._model.config.blocks, 1))])
        if cache.capacity(segment) == room:
            return segment
        return cache.resized(segment, room, self._mesh)._replace(lengths=segment.lengths)


def room_for(tokens: int) -> int:
    """A cache's capacity. Each compiles anew, which takes long where layers are unrolled.

    A CPU reads all of it for every token, so there it is kept closer.
    """
    if on_cpu():
        return bucket(tokens, least=128, per_octave=2 if tokens > 256 else 1)
    return bucket(tokens, least=1024, per_octave=1)


def _widths(count: int) -> list[int]:
    """Chunks of a few fixed sizes that hold `count` tokens with little padding."""
    widths: list[int] = []
    while (left := count - sum(widths)) > 0:
        widths.append(max(w for w in _FEED_WIDTHS if w <= max(left * 1.25, _FEED_WIDTHS[0])))
    return widths


def _spread(values: np.ndarray, rows: np.ndarray, count: int) -> np.ndarray:
    whole = np.zeros((count, *values.shape[1:]), values.dtype)
    whole[rows] = values
    return whole
