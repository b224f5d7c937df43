import jax.numpy as jnp
import numpy as np

from skillgate_jax.models.state import Segment
from skillgate_jax.sampling.cache import Cache


def test_a_chunks_padding_is_not_counted_and_the_next_chunk_replaces_it():
    def chunk(rows, lengths):
        keys = jnp.array(rows, "float32")[None, :, None, :, None]
        return Segment(keys, keys, jnp.array([lengths]))

    cache = Cache(chunk([[0] * 4] * 2, [0, 0]), None)
    cache = cache.extended(chunk([[1, 2], [3, -1]], [2, 1]), None, None)
    keys, _, lengths = cache.extended(chunk([[4], [5]], [1, 1]), None, None).segment
    assert lengths.tolist() == [[3, 2]]
    np.testing.assert_array_equal(keys.squeeze(), [[1, 2, 4, 0], [3, 5, 0, 0]])
