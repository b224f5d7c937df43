"""Real processes: killed, terminated, and two hosts on loopback."""

import contextlib
import json
import os
import random
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import jax
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree

import skillgate_jax as sg
from skillgate_jax.runtime import cache_folder
from skillgate_jax.training import checkpoints
from tests.training import small_run
from tests.training.runs import contents, untimed

KILLS = int(os.environ.get("SKILLGATE_TEST_KILLS", "3"))
STEPS = 8 * KILLS
PATIENCE = 600


@pytest.fixture(scope="module")
def reader(tiny_folder, tmp_path_factory):
    """A model that reads a skill and then works, with some slips."""
    teaching = {"warm_start_steps": 150, "warm_start_temperature": 100.0, "warm_start_rate": 1e-2}
    run = small_run.train(
        out=tmp_path_factory.mktemp("taught"), model=tiny_folder, steps=0, **teaching
    )
    return str(sg.export(run.folder))


@contextlib.contextmanager
def started(out, **settings):
    environment = {
        "JAX_PLATFORMS": "cpu",
        "JAX_DEFAULT_MATMUL_PRECISION": jax.config.jax_default_matmul_precision,
        "JAX_COORDINATOR_BIND_ADDRESS": settings.get("coordinator", ""),
        "SKILLGATE_CACHE": str(cache_folder()),
    }
    command = [sys.executable, "-m", small_run.__name__, json.dumps({"out": str(out), **settings})]
    root = Path(__file__).parents[2]
    with subprocess.Popen(command, cwd=root, env=os.environ | environment) as process:
        try:
            yield process
        finally:
            process.kill()


def wait_for(condition, process):
    while not condition():
        assert process.poll() is None
        time.sleep(0.001)


def metrics(folder):
    file = folder / "metrics.jsonl"
    return file.read_text().split("\n")[:-1] if file.exists() else []


def test_a_run_that_is_killed_and_terminated_ends_as_one_left_alone(reader, tmp_path):
    settings = {"model": reader, "warm_start": "off", "steps": STEPS}
    alone, killed, rng = tmp_path / "alone", tmp_path / "killed", random.Random(0)
    small_run.train(out=alone, **settings)
    for kill in range(KILLS):
        # By turns: at a random moment, with the next checkpoint half written, and politely.
        every = 1000 if kill % 3 == 2 else 1
        with started(killed, checkpoint_every=every, **settings) as process:
            reached = len(metrics(killed))
            wait_for(lambda: len(metrics(killed)) > reached, process)  # noqa: B023
            if kill % 3 == 0:
                time.sleep(rng.uniform(0, 0.2))
            if kill % 3 == 1:
                wait_for(lambda: any((killed / "checkpoints").glob("*tmp*")), process)
            process.send_signal(signal.SIGTERM if kill % 3 == 2 else signal.SIGKILL)
            assert process.wait(PATIENCE) == (143 if kill % 3 == 2 else -signal.SIGKILL)
        if kill % 3 == 2:
            assert (
                checkpoints.saved_steps(killed / "checkpoints")[-1] == len(metrics(killed)) < STEPS
            )
    small_run.train(out=killed, **settings)

    lines = [untimed(map(json.loads, metrics(folder))) for folder in (killed, alone)]
    assert lines[0] == lines[1]
    assert sum(line["trained_groups"] for line in lines[0]) >= STEPS / 2
    assert contents(killed / "trajectories") == contents(alone / "trajectories")
    weights = (sg.load_run(folder).weights for folder in (killed, alone))
    jax.tree.map(np.testing.assert_array_equal, *weights)
    assert not [path for path in (killed / "checkpoints").iterdir() if not path.name.isdecimal()]


def test_two_hosts_give_the_result_of_one(reader, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        coordinator = f"127.0.0.1:{probe.getsockname()[1]}"
    teaching = {"warm_start": "on", "warm_start_steps": 2, "warm_start_rate": 1e-5}
    settings = {"model": reader, "steps": 2, "groups_per_step": 3, **teaching}
    shared = {"hosts": 2, "coordinator": coordinator, **settings}
    with (
        started(tmp_path / "two", host_index=0, **shared) as first,
        started(tmp_path / "two", host_index=1, **shared) as second,
    ):
        assert (first.wait(PATIENCE), second.wait(PATIENCE)) == (0, 0)
    one = small_run.train(out=tmp_path / "one", **settings)

    played, expected = (sg.load_trajectories(tmp_path / name) for name in ("two", "one"))
    assert [(t.group, t.turns) for t in played] == [(t.group, t.turns) for t in expected]
    assert len({len(t.tokens.response) for t in played}) > 3
    for line, wanted in zip(metrics(tmp_path / "two"), untimed(one.metrics), strict=True):
        near = {k: x if x is None else pytest.approx(x, 1e-3, 1e-4) for k, x in wanted.items()}
        assert untimed([json.loads(line)]) == [near]
    start, together, single = (
        ravel_pytree(policy.weights)[0]
        for policy in (sg.load_policy(reader), sg.load_run(tmp_path / "two"), one.policy)
    )
    assert np.linalg.norm(together - single) < 0.01 * np.linalg.norm(single - start)
