import gc
import os
from pathlib import Path

import hypothesis
import jax
import pytest

from skillgate_jax.models.policy import load_policy
from skillgate_jax.runtime import make_room_for_programs, prepare_process
from tests.tiny import nudged, write_model

# The models are tiny, so nearly all of the suite's time would go into optimising their programs.
os.environ.setdefault("XLA_FLAGS", "--xla_backend_optimization_level=0")
# Tracing makes many short-lived objects, and each collection walks all of torch and JAX.
gc.set_threshold(100_000)
# A simulated device blocks a thread while it waits for the others, and could leave them none.
os.environ.setdefault("PJRT_NPROC", "24")

jax.config.update("jax_numpy_rank_promotion", "raise")
jax.config.update("jax_num_cpu_devices", 8)
# Only the tests that are about sharding pay for it.
jax.config.update("jax_default_device", jax.devices()[0])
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


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Keeps warm starts and compiled programs out of the user's own cache."""
    os.environ["SKILLGATE_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(autouse=True)
def room_for_programs(private_cache):
    """The suite compiles more programs than one process can hold."""
    prepare_process()
    make_room_for_programs()


@pytest.fixture(scope="session")
def tiny_folder(tmp_path_factory):
    return write_model(tmp_path_factory.mktemp("tiny"))


@pytest.fixture(scope="session")
def policy(tiny_folder):
    """A tiny random model with every weight trained."""
    return load_policy(tiny_folder)


@pytest.fixture(scope="session")
def lora_policy(tiny_folder):
    """The same with adapters that are not zero, so that both of their factors get gradients."""
    return nudged(load_policy(tiny_folder, lora_rank=2), scale=0.1)
