"""Agreement with the outputs of the authors' own code."""

import json

import jax
import jax.numpy as jnp
import numpy as np

import skillgate_kernels as sk
from tests.kernels.batches import pad_reads


def test_matches_every_reference_vector(outside_data):
    lines = (outside_data / "credit-vectors.jsonl").read_text().splitlines()
    assert lines
    for case in map(json.loads, lines):
        fields = sk.Reads._fields[1:]
        reads = pad_reads([[[read[f] for f in fields] for read in row] for row in case["reads"]])
        batch = [jnp.asarray(case[key]) for key in ("rewards", "group_ids", "assistant_mask")]
        logps = [jnp.asarray(case[key]) for key in ("logp", "old_logp", "ref_logp")]
        credit = sk.assign_credit(*batch, reads, utility=getattr(sk, case["utility"]))
        gradient, metrics = jax.grad(sk.two_channel_loss, has_aux=True)(*logps, credit)
        actual = {**credit._asdict(), **metrics, "dloss_dlogp": gradient}
        for key, expected in case["expected"].items():
            np.testing.assert_allclose(
                actual[key], expected, rtol=1e-4, atol=2e-7, err_msg=f"{case['name']}: {key}"
            )
        checks = sk.credit_metrics(credit, batch[1], reads)
        assert not [name for name in checks if name.startswith("violation/") and checks[name]]
