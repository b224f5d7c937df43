"""The jitted steps of sampling: prefill a prompt, feed tokens, decode a burst, check guesses."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, UInt32

from skillgate_jax.models.decoder import Decoder
from skillgate_jax.models.precision import pack
from skillgate_jax.models.sharding import ROWS, constrain
from skillgate_jax.models.state import Segment, State
from skillgate_jax.runtime import TUNED
from skillgate_jax.sampling.cache import Cache

BURST = 64  # Tokens decoded between visits to the host.
_VOCABULARY_BLOCK = 256


class Guesses(NamedTuple):
    """Each row's next inputs. It has `known` real ones to see, which may be more than fit."""

    tokens: Int[Array, "B W"]
    known: Int[Array, "B"]


class Rows(NamedTuple):
    """Where each row stands. One with no budget is left as it is."""

    last_tokens: Int[Array, "B"]
    budgets: Int[Array, "B"]
    seeds: UInt32[Array, "B 2"]
    said: Bool[Array, "B V"] | None  # The tokens of its turn so far, if they are penalised.
    guesses: Guesses | None = None


class Rules(NamedTuple):
    """How tokens are drawn."""

    stop_ids: Int[Array, "stops"]
    temperature: Float[Array, ""]
    presence_penalty: Float[Array, ""]


class Burst(NamedTuple):
    """Row b drew the first `counts[b]` of its tokens."""

    tokens: Int[Array, "B burst"]
    log_probs: Float[Array, "B burst"]
    counts: Int[Array, "B"]

    def of(self, row: int) -> tuple[list[int], list[float]]:
        """A row's tokens and their log-probabilities."""
        count = int(self.counts[row])
        return self.tokens[row, :count].tolist(), self.log_probs[row, :count].tolist()


@functools.partial(jax.jit, compiler_options=TUNED)
def prefill(model: Decoder, tokens: Int[Array, "N P"], lengths: Int[Array, "N"]) -> State:
    """Runs prompts, once each, for all of their rollouts to share."""
    _, state = model(tokens, lengths)
    return State((_packed(state.segments[0], model),), state.memory)


@functools.partial(jax.jit, donate_argnames="own", compiler_options=TUNED)
def feed(
    model: Decoder,
    shared: Segment,
    own: Cache,
    tokens: Int[Array, "B T"],
    lengths: Int[Array, "B"],
) -> Cache:
    """Appends tokens that the model did not sample, such as a tool's result."""
    return _advance(model, shared, own, tokens, lengths)[1]


@functools.partial(jax.jit, donate_argnames="own", compiler_options=TUNED)
def decode(
    model: Decoder, shared: Segment, own: Cache, rows: Rows, rules: Rules
) -> tuple[Cache, Burst]:
    """Samples until rows have drawn a stop token or spent their budget, for at most `BURST` steps.

    The burst ends once half of its rows have, so that their places can be given more work. A
    row's last token is not yet in `own`, neither before nor after. Randomness depends on the row's
    seed and position alone, so a rollout is the same in any batch.
    """
    model = model.unstacked() if own.by_layer else model
    keys = jax.random.wrap_key_data(rows.seeds, impl="threefry2x32")

    def step(carry: tuple) -> tuple:
        index, own, last, said, active, burst = carry
        hidden, own = _advance(model, shared, own, last[:, None], active.astype(jnp.int32))
        logits = constrain(model.logits(hidden[:, 0]), model.mesh, ROWS)
        logits = logits if said is None else logits - rules.presence_penalty * said
        draws = jax.vmap(_uniform_pair)(keys, own.segment.lengths[0])
        token, log_prob = draw_tokens(logits / rules.temperature, draws)
        said = None if said is None else said | jax.nn.one_hot(token, said.shape[1], dtype=bool)
        burst = Burst(
            burst.tokens.at[:, index].set(token),
            burst.log_probs.at[:, index].set(log_prob),
            burst.counts + active,
        )
        active &= (burst.counts < rows.budgets) & ~jnp.isin(token, rules.stop_ids)
        return index + 1, own, token, said, active, burst

    busy, shape = rows.budgets > 0, (len(keys), BURST)
    empty = Burst(jnp.zeros(shape, jnp.int32), jnp.zeros(shape), jnp.zeros(len(keys), jnp.int32))
    _, own, *_, burst = jax.lax.while_loop(
        lambda carry: (carry[0] < BURST) & (2 * carry[4].sum() > busy.sum()),
        step,
        (0, own, rows.last_tokens, rows.said, busy, empty),
    )
    return own, burst


@functools.partial(jax.jit, donate_argnames="own", compiler_options=TUNED)
def check_guesses(
    model: Decoder, shared: Segment, own: Cache, rows: Rows, rules: Rules
) -> tuple[Cache, Burst]:
    """Samples at each guess in one pass, and keeps a row's tokens up to the first that differs.

    Each position has the random numbers that `decode` gives it, so guesses change no draw. The
    lengths of `own` stay as they were, for the caller to move past the inputs that were right.
    """
    assert rows.guesses is not None
    inputs, known = rows.guesses
    hidden, own = _advance(model, shared, own, inputs, jnp.zeros_like(known))
    order = jnp.arange(inputs.shape[1])[None]
    columns = known[:, None] - 1 + order  # Whose outputs give a row's new tokens.
    hidden = jnp.take_along_axis(hidden, columns[..., None], axis=1, mode="clip")
    keys = jax.random.wrap_key_data(rows.seeds, impl="threefry2x32")
    positions = own.segment.lengths[0][:, None] + columns + 1
    draws = jax.vmap(jax.vmap(_uniform_pair, (None, 0)))(keys, positions)
    tokens, log_probs = jax.vmap(draw_tokens)(model.logits(hidden) / rules.temperature, draws)
    guessed = jnp.take_along_axis(inputs, columns + 1, axis=1, mode="clip")
    ends = (tokens != guessed) | jnp.isin(tokens, rules.stop_ids)
    kept = (ends.cumsum(1) == ends) & (columns < inputs.shape[1]) & (order < rows.budgets[:, None])
    return own, Burst(tokens, log_probs, kept.sum(1))


def draw_tokens(
    logits: Float[Array, "B V"], draws: Float[Array, "B 2"]
) -> tuple[Int[Array, "B"], Float[Array, "B"]]:
    """Samples softmax(logits) exactly: first a block of the vocabulary, then a token in it.

    That takes two uniform `draws` in [0, 1) for a row, where Gumbel noise takes one for a logit.
    """
    rows = jnp.arange(len(logits))
    padding = [(0, 0), (0, -logits.shape[1] % _VOCABULARY_BLOCK)]
    top = logits.max(-1, keepdims=True)
    blocks = jnp.pad(logits, padding, constant_values=-jnp.inf)
    blocks = blocks.reshape(len(logits), -1, _VOCABULARY_BLOCK)
    masses = jnp.exp(blocks - top[..., None]).sum(-1)
    block = _invert(masses, draws[:, 0])
    token = block * _VOCABULARY_BLOCK + _invert(jnp.exp(blocks[rows, block] - top), draws[:, 1])
    return token, logits[rows, token] - top[:, 0] - jnp.log(masses.sum(-1))


def _invert(masses: Float[Array, "B K"], draws: Float[Array, "B"]) -> Int[Array, "B"]:
    running = masses.cumsum(-1)
    return jnp.argmax((running > draws[:, None] * running[:, -1:]) & (masses > 0), axis=-1)


def _uniform_pair(key: Array, position: Array) -> Array:
    return jax.random.uniform(jax.random.fold_in(key, position), (2,))


def _advance(
    model: Decoder, shared: Segment, own: Cache, tokens: Array, lengths: Array
) -> tuple[Array, Cache]:
    """Runs a chunk and adds it to each row's own past."""
    hidden, state = model(tokens, lengths, State((shared, own.segment), own.memory))
    chunk = _packed(state.segments[-1], model)
    if own.by_layer:
        # Unless every read of the cache comes before the first write, XLA writes to a copy.
        hidden, chunk = jax.lax.optimization_barrier((hidden, chunk))
    return hidden, own.extended(chunk, state.memory, model.mesh)


def _packed(segment: Segment, model: Decoder) -> Segment:
    keys, values, lengths = segment
    return Segment(pack(keys, model.config.dtype), pack(values, model.config.dtype), lengths)
