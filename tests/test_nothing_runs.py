"""A model, a skill or a run may come from anyone: opening one runs none of its code."""

import json
import os
import pickle
import shutil
from pathlib import Path

import pytest

import skillgate_jax as sg
from skillgate_jax.agent.chat import Chat
from skillgate_jax.cli.main import main

STORED = Path(__file__).parent / "training/format_1"
PAYLOAD = "import os\nos.mkdir('ran')\n"


@pytest.fixture(autouse=True)
def model(tiny_folder, tmp_path, monkeypatch):
    """A model to tamper with. Every payload makes the folder `ran`, which must never appear."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    Path("payload.py").write_text(PAYLOAD)
    folder = shutil.copytree(tiny_folder, tmp_path / "model")
    shutil.copy("payload.py", folder)
    yield folder
    assert not (tmp_path / "ran").exists()


def change(path, **fields):
    path.write_text(json.dumps(json.loads(path.read_text()) | fields))


def test_a_models_own_classes_are_not_imported(model):
    classes = dict.fromkeys(["AutoConfig", "AutoModelForCausalLM"], "payload.Class")
    change(model / "config.json", auto_map=classes)
    change(model / "tokenizer_config.json", auto_map={"AutoTokenizer": ["payload.Class"] * 2})
    assert Chat(sg.load_policy(model)).encode("a")
    change(model / "config.json", model_type="its_own")
    with pytest.raises(sg.UserError, match=r"config\.json"):
        sg.load_policy(model)


def test_pickled_weights_are_not_opened(model):
    class Payload:
        def __reduce__(self):
            return os.mkdir, ("ran",)

    (model / "model.safetensors").unlink()
    (model / "pytorch_model.bin").write_bytes(pickle.dumps(Payload()))
    with pytest.raises(sg.UserError, match="safetensors"):
        sg.load_policy(model)


@pytest.mark.parametrize(
    "template",
    [
        "{{ cycler.__init__.__globals__.os.mkdir('ran') }}",
        "{{ raise_exception.__globals__.__builtins__.__import__('payload') }}",
        "{{ (cycler | attr('__init__') | attr('__globals__')).os.mkdir('ran') }}",
        "{% include 'payload.py' %}",
        "{{ range(10 ** 9) | list }}",
    ],
)
def test_a_chat_template_stays_in_its_sandbox(model, template):
    (model / "chat_template.jinja").write_text(template)
    with pytest.raises(sg.UserError, match="chat template refused"):
        Chat(sg.load_policy(model))


def test_front_matter_builds_no_objects():
    Path("skills/a").mkdir(parents=True)
    tag = "!!python/object/apply:os.mkdir [ran]"
    Path("skills/a/SKILL.md").write_text(f"---\nname: a\ndescription: Joins.\nx: {tag}\n---\nBody")
    assert sg.load_skills("skills")["a"].description == "Joins."


def test_a_runs_method_and_tasks_are_not_imported(model, capsys):
    header = shutil.copytree(STORED / "run", Path("run")) / "config.json"
    theirs = {"method": "payload.py:rule", "tasks": "payload:tasks", "model": str(model)}
    change(header, settings=json.loads(header.read_text())["settings"] | theirs)
    assert [main([command, "run"]) for command in ("audit", "export", "eval")] == [0, 0, 2]
    assert "--tasks=payload:tasks. If you trust that" in capsys.readouterr().err
