"""One cell on real-looking files, with a tiny model and stand-ins for the two retrievers."""

import json

import numpy as np

import skillgate_jax as sg
from experiments.beyond import real
from experiments.beyond.arms import ARMS
from experiments.beyond.page import page
from experiments.beyond.runs import measure
from experiments.cell_files import store
from skillgate_jax.skills.retrieval import SkillIndex

NAMES = ("alpha", "beta", "gamma")


def write_data(folder):
    for name in NAMES:
        (folder / name).mkdir()
        (folder / name / "SKILL.md").write_text(f"---\ndescription: Does {name}s.\n---\nGo.")
    files = {
        "nvidia": [{"instruction": f"{n} {x}s", "skills": [x]} for x in NAMES for n in range(4)],
        "nvidia_negatives": [{"instruction": f"Not {x}", "skills": [], "not": [x]} for x in NAMES],
    }
    for name, rows in files.items():
        lines = (json.dumps({"task_id": row["instruction"], **row}) for row in rows)
        (folder / f"{name}.jsonl").write_text("\n".join(lines))


def test_a_negative_lists_the_skill_that_it_rules_out_and_no_oracle(tmp_path):
    write_data(tmp_path)
    config = sg.DataConfig(skills=tmp_path, tasks=tmp_path / "nvidia.jsonl", slate_mix="0:0:1")
    suite = real.suite_of(ARMS["negatives"], config)
    negatives = [p for p in suite.train + suite.eval if not p.slate.oracles]
    assert len(negatives) == 3
    assert all(p.slate.category(p.task.fields["not"][0]) == "misleading" for p in negatives)


def test_a_cell_puts_the_policy_beside_retrievers_on_both_kinds_of_slate(
    tiny_folder, tmp_path, monkeypatch
):
    write_data(tmp_path)
    monkeypatch.setattr(real, "EmbeddingIndex", lambda library, _: SkillIndex(library))
    wrong = lambda text, listings: np.array([text.split()[1] not in x for x in listings])  # noqa: E731
    monkeypatch.setattr(real, "load_reranker", lambda _: wrong)
    changes = {"skills": tmp_path, "out": tmp_path / "run", "model": tiny_folder, "steps": 0}
    changes |= {"warm_start": "off", "max_turns": 1, "max_turn_tokens": 2}
    store(tmp_path / "cell.json", measure(ARMS["nvidia"], changes, tmp_path))
    lines = page({"nvidia-seed0": json.loads((tmp_path / "cell.json").read_text())}).splitlines()
    for slates in ("retrieved", "random"):
        [row] = [line.split(" | ") for line in lines if line.startswith(f"| nvidia | {slates}")]
        assert [float(row[n].split()[0]) for n in (2, 4, 5, 6)] == [0, 100, 100, 0]
