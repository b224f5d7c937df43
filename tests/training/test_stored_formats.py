"""A run that version 0.1.0 stored, of the tiny model. Its files must never be written anew."""

import shutil
from pathlib import Path

import numpy as np

import skillgate_jax as sg
from skillgate_jax.training.run_folder import RunFolder

STORED = Path(__file__).with_name("format_1")


def test_a_run_of_format_1_opens_and_trains_on(tiny_folder, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(STORED, tmp_path / "stored"))
    shutil.copytree(tiny_folder, "model")
    header = Path("run/config.json")
    header.write_text(header.read_text().replace(': "model"', f': "{Path("model").resolve()}"'))

    scores = sg.load_run("run").log_probs([[5, 6, 7, 8]])
    np.testing.assert_allclose(scores, [[-8.16535, -4.92185, -6.78491]], atol=1e-4)
    assert len(sg.load_trajectories("run")) == 2 + 2 * 2

    # With today's defaults for the settings that it predates, as the same command would have.
    settings = RunFolder(Path("run")).settings() | {"steps": 2, "method": None}
    longer = sg.train(sg.TrainConfig(**settings), quiet=True)
    assert [line["step"] for line in longer.metrics] == [1, 2]
    assert RunFolder(Path("run")).config().method == "skillgate"
    assert sg.run_config("run").tool_prompt == "plain"
