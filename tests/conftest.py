import os
from pathlib import Path

import hypothesis
import jax
import pytest

jax.config.update("jax_numpy_rank_promotion", "raise")
jax.config.update("jax_num_cpu_devices", 2)
# A GPU would otherwise multiply float32 at half precision, and no twin would match.
jax.config.update("jax_default_matmul_precision", "highest")

hypothesis.settings.register_profile("quick", derandomize=True, deadline=None, max_examples=40)
hypothesis.settings.load_profile("quick")


@pytest.fixture(scope="session")
def outside_data():
    """The folder of real skills and reference cases, which is not part of the project."""
    folder = os.environ.get("SKILLGATE_TEST_DATA")
    if not folder:
        pytest.skip("SKILLGATE_TEST_DATA does not name a folder of outside test data")
    return Path(folder)
