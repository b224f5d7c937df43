"""Each fault of a run gives one message, and the same command then ends as if there were none."""

import json
import shutil
from pathlib import Path

import filelock
import jax
import numpy as np
import orbax.checkpoint as ocp
import pytest
import transformers

import skillgate_jax as sg
import skillgate_kernels as sk
from skillgate_jax import storage
from skillgate_jax.cli.main import main
from skillgate_jax.training import checkpoints, loop, losses, step
from skillgate_jax.training.export import exported_settings
from skillgate_jax.training.run_folder import RunFolder
from tests.faults import TOO_LARGE, disk_that_fills, refusal
from tests.tiny import write_model
from tests.training.runs import contents, untimed

DATA = Path(__file__).with_name("format_1")
SETTINGS = {
    "skills": DATA / "skills",
    "tasks": DATA / "tasks.csv",
    "method": "tests.training.alternating:method",
    "dtype": "float32",
    "system_prompt": "Skills:",
    "warm_start": "off",
    "lora_rank": 1,
    "learning_rate": 0.01,
    "max_turns": 1,
    "max_turn_tokens": 4,
    "groups_per_step": 1,
    "group_size": 2,
    "eval_repeats": 2,
    "steps": 4,
    "checkpoint_every": 2,
}


@pytest.fixture(scope="module", autouse=True)
def programs():
    """These runs all have one train step, which would take seconds to trace for each."""
    compile_step, kept = step.compile_step, {}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(step, "compile_step", lambda *a: kept.setdefault("step", compile_step(*a)))
        yield kept


@pytest.fixture(scope="module")
def unharmed(tiny_folder, tmp_path_factory):
    config = sg.TrainConfig(model=tiny_folder, out=tmp_path_factory.mktemp("unharmed"), **SETTINGS)
    return sg.train(config, quiet=True)


@pytest.fixture
def out(tmp_path):
    return tmp_path / "run"


@pytest.fixture
def copy(unharmed, out):
    return shutil.copytree(unharmed.folder, out)


@pytest.fixture
def train(tiny_folder, out):
    settings = SETTINGS | {"model": tiny_folder, "out": out}
    return ["train", *(f"--{name}={value}" for name, value in settings.items())]


@pytest.fixture
def refused(capsys, caplog):
    return lambda *command: refusal(command, capsys, caplog)


def assert_ends_as(unharmed, train, out):
    assert main(train) == 0
    lines = map(json.loads, (out / "metrics.jsonl").read_text().splitlines())
    assert untimed(lines) == untimed(unharmed.metrics)
    assert contents(out / "trajectories") == contents(unharmed.folder / "trajectories")
    jax.tree.map(np.testing.assert_array_equal, sg.load_run(out).weights, unharmed.policy.weights)
    assert not [*out.rglob("*.partial"), *out.rglob("*tmp*")]


def test_every_step_updates_and_logs_what_shows_a_silent_fault(unharmed):
    logged = {
        *("sampler_gap", "max/sampler_gap", "task/tied_groups", "stop/turn_tokens", "stop/broken"),
        *("malformed_calls", "task/tokens", "task/weight", "selector/tokens", "selector/weight"),
        "compilations",
    }
    assert all(logged <= line.keys() and line["grad_norm"] > 0 for line in unharmed.metrics)


def test_a_disk_that_fills_at_each_kind_of_write_loses_nothing(unharmed, train, out, refused):
    # In the order of a run, which so gets a little further each time.
    places = {
        "config.json": "config.json",
        "checkpoints/0": "checkpoints/0",
        "before.jsonl": "before.jsonl",
        "metrics.jsonl": "metrics.jsonl",
        "step-000001.jsonl": "step-000001.jsonl",
        "checkpoints/2": "A checkpoint in",  # In the background, while step 3 is logged.
        "checkpoints/4": "A checkpoint in",
        "summary.json": "summary.json",
        "report.html": "report.html",
    }
    writing, save = storage.writing, ocp.StandardCheckpointer.save
    for place, named in places.items():
        with disk_that_fills() as fill, pytest.MonkeyPatch.context() as patch:

            def reach(path, place=place, fill=fill):
                # metrics.jsonl is first written empty, which any disk has room for.
                if str(path).endswith(place) and (place != "metrics.jsonl" or path.exists()):
                    fill()
                return path

            patch.setattr(storage, "writing", lambda path: writing(reach(path)))
            patch.setattr(
                ocp.StandardCheckpointer,
                "save",
                lambda self, path, *rest, **options: save(self, reach(path), *rest, **options),
            )
            message = refused(*train)
        assert named in message and f"could not be written ({TOO_LARGE})" in message
    assert_ends_as(unharmed, train, out)


@pytest.mark.filterwarnings("error::pytest.PytestUnraisableExceptionWarning")
def test_a_full_disk_under_tensorboard_stops_the_run(copy, train, refused, tmp_path, monkeypatch):
    log_step = RunFolder.log_step
    with disk_that_fills() as fill:
        monkeypatch.setattr(RunFolder, "log_step", lambda *a: (log_step(*a), fill()))
        message = refused(*train, "--steps=5", f"--tensorboard={tmp_path / 'board'}")
    assert "board could not be written" in message


@pytest.mark.parametrize("writer", ["weights", "tokeniser"])
def test_a_full_disk_leaves_the_earlier_export(unharmed, tmp_path, refused, monkeypatch, writer):
    before = contents(sg.export(unharmed.folder, tmp_path))
    kind, save = transformers.TokenizersBackend, transformers.TokenizersBackend.save_pretrained
    with disk_that_fills() as fill:
        monkeypatch.setattr(kind, "save_pretrained", lambda *a: (fill(4000), save(*a)))
        if writer == "weights":
            fill()
        message = refused("export", unharmed.folder, "--checkpoint=2", f"--out={tmp_path}")
    assert f"{tmp_path} could not be written ({TOO_LARGE})" in message
    assert contents(tmp_path) == before


def test_half_written_last_lines_are_made_again(unharmed, copy, train):
    shutil.rmtree(copy / "checkpoints/4")
    for file in (copy / "metrics.jsonl", copy / "trajectories/before.jsonl"):
        file.write_bytes(file.read_bytes()[:-30])
    assert main(["report", str(copy)]) == 0
    assert_ends_as(unharmed, train, copy)


def test_after_a_damaged_checkpoint_the_one_before_serves(unharmed, copy, train, refused):
    for file in (copy / "checkpoints/4").rglob("d/*"):
        file.write_bytes(file.read_bytes()[:-9])
    for command in (train, ["eval", copy], ["export", copy]):
        message = refused(*command)
        assert "checkpoints/4 is damaged" in message and "goes on from step 2" in message
    assert main(["export", str(copy), "--checkpoint=2"]) == 0
    shutil.rmtree(copy / "checkpoints/4")
    assert_ends_as(unharmed, train, copy)


def test_a_run_cut_back_to_a_checkpoint_keeps_no_later_result(copy, train):
    shutil.rmtree(copy / "checkpoints/4")
    (copy / "trajectories/after.jsonl").write_text("of later weights\n")
    assert main([*train, "--steps=2"]) == 0
    assert len((copy / "metrics.jsonl").read_text().splitlines()) == 2


def test_a_lost_start_is_named_and_the_trained_model_still_exports(copy, train, refused):
    shutil.rmtree(copy / "checkpoints/0")
    assert "Every later step builds on it" in refused(*train)
    assert main(["export", str(copy)]) == 0


@pytest.mark.parametrize(
    ("name", "content", "said"),
    [
        ("config.json", '{"format_version": 1, "sett', "Restore it from a copy"),
        ("config.json", '{"format_version": 1}', "it has no settings"),
        ("config.json", '{"format_version": "1"}', "not a number"),
        ("config.json", '{"format_version": 1, "settings": {"method": 0, "x": 0}}', "unknown"),
        ("yardsticks.json", "\0" * 20, "Remove it"),
        ("yardsticks.json", '{"bm25_top1": 1}', "Remove it"),
        ("method.json", "{}", "Remove it"),
        ("method_state/4.json", None, "Remove the checkpoint 4"),
        ("metrics.jsonl", '{"step": 1}\n[]\n', "checkpoints after step 1"),
        ("trajectories/after.jsonl", '{"task_id"\n', "Remove that line"),
    ],
)
def test_a_damaged_file_is_named_with_the_way_on(copy, train, refused, name, content, said):
    (copy / name).unlink() if content is None else (copy / name).write_text(content)
    before = contents(copy / "checkpoints")
    message = refused(*train)
    assert str(copy) in message and said in message
    assert contents(copy / "checkpoints") == before


def test_what_may_be_removed_is_written_anew(unharmed, copy, train):
    names = [f"{name}.json" for name in ("summary", "yardsticks", "trained_on", "skills", "tools")]
    for name in names:
        (copy / name).unlink()
    assert main(train) == 0
    assert all((copy / n).read_text() == (unharmed.folder / n).read_text() for n in names)


def test_every_command_refuses_a_newer_format(copy, train, refused):
    header = json.loads((copy / "config.json").read_text())
    (copy / "config.json").write_text(json.dumps(header | {"format_version": 2}))
    readers = [[name, copy] for name in ("eval", "export", "report", "audit")]
    for command in (train, ["compare", copy, copy], *readers):
        assert "newer SkillGate" in refused(*command)
    with pytest.raises(sg.UserError, match="newer SkillGate"):
        sg.load_trajectories(copy)


@pytest.mark.parametrize(
    ("manifest", "said"),
    [
        ('{"format_version": 1, "fil', "is damaged"),
        ('{"format_version": 1, "files": [], "settings": {"tasks": "a.py:b"}}', "has settings"),
        ('{"format_version": 2, "files": []}', "newer SkillGate"),
    ],
)
def test_an_exports_prompt_is_never_guessed(tmp_path, manifest, said):
    (tmp_path / "skillgate.json").write_text(manifest)
    with pytest.raises(sg.UserError, match=said):
        exported_settings(tmp_path)


def test_a_second_process_and_changed_tasks_change_nothing(copy, train, refused, tmp_path):
    tasks = tmp_path / "tasks.csv"
    tasks.write_text((DATA / "tasks.csv").read_text().replace("Job 3,b", "Job 3,a"))
    with filelock.FileLock(copy / ".lock"):
        before = contents(copy)
        assert "Another process is running" in refused(*train, "--steps=5")
        assert "Put them back" in refused(*train, "--steps=5", f"--tasks={tasks}")
        assert contents(copy) == before


def test_two_runs_never_share_a_folder_for_checkpoints(unharmed, train, out, refused, tmp_path):
    shared = tmp_path / "shared"
    first = [*train, f"--checkpoint_folder={shared}"]
    second = [*first, f"--out={tmp_path / 'second'}"]
    with RunFolder(out).claim(sg.TrainConfig(checkpoint_folder=shared), "not yet saved"):
        assert f"is for the checkpoints of {out}" in refused(*second)
    shutil.rmtree(out)
    assert_ends_as(unharmed, first, out)
    assert checkpoints.saved_steps(shared) == [0, 2, 4]
    assert "holds another run's checkpoints" in refused(*second)


def test_a_loss_that_is_not_finite_reaches_no_file(copy, train, refused, programs, monkeypatch):
    monkeypatch.delitem(programs, "step")
    monkeypatch.setattr(
        losses.TwoChannelLoss, "__call__", lambda _, logp, *rest: (logp.sum() * np.nan, {})
    )
    monkeypatch.setattr(sk, "summarise_loss", dict)
    before = contents(copy / "checkpoints"), (copy / "metrics.jsonl").read_text()
    assert "step 5 is not finite" in refused(*train, "--steps=6", "--checkpoint_every=1")
    assert (contents(copy / "checkpoints"), (copy / "metrics.jsonl").read_text()) == before


def test_weights_that_diverge_stop_the_run_before_they_push_out_good_ones(copy, train, refused):
    stored, like = copy / "checkpoints/4", sg.load_run(copy)
    optimiser = loop.make_optimiser(sg.TrainConfig())
    state = checkpoints.restore_tree(stored, sg.init_train_state(like, optimiser))
    checkpoints.save_tree(stored, jax.tree.map(lambda x: x * 1e38 if x.ndim else x, state))
    assert "scores are not finite" in refused(*train, "--steps=9", "--checkpoint_every=1")
    assert checkpoints.saved_steps(copy / "checkpoints") == [0, 2, 4]


def test_adapters_are_not_put_on_other_weights(tmp_path):
    model, out = write_model(tmp_path / "model"), tmp_path / "run"
    sg.train(sg.TrainConfig(**SETTINGS | {"model": model, "out": out, "steps": 0}), quiet=True)
    assert sg.load_run(out).weights
    write_model(model, seed=1)
    with pytest.raises(sg.UserError, match="are not those that the adapters"):
        sg.load_run(out)
