"""The systems without training, with a mock on loopback as the agent."""

import json

import numpy as np
import pytest

import skillgate_jax as sg
from skillgate_jax.training import selectors
from skillgate_jax.training.offers import READ_ONE
from tests.endpoints import mock
from tests.endpoints.mock import reply
from tests.episodes import SLATE, problem

server = mock.server


def evaluate(server, routed=(), **settings):
    """The agent opens the first skill that it is shown. The words suggest the misleading one."""
    routed = iter(routed)

    def answer(request):
        if "response_format" in request:
            return reply(next(routed))
        listed = [name for name in SLATE.names if name in request["messages"][0]["content"]]
        if len(request["messages"]) > 2 or not listed or settings["system"] == "preload":
            return reply("Done.")
        return reply(None, ("read", json.dumps({"path": f"/skills/{listed[0]}/SKILL.md"})))

    server.answer = answer
    config = sg.EvalConfig(endpoint=server.url, model="m", eval_repeats=1, greedy="off", **settings)
    summary = sg.evaluate(
        config, sg.Suite((), (problem("Split: splits tables."),)), quiet=True
    ).summary
    return summary, server.requests[-1]["messages"][0]["content"]


@pytest.mark.parametrize(
    ("settings", "listed", "oracle", "misled"),
    [
        ({"system": "read_one"}, 3, 1, 0),
        ({"system": "oracle_only"}, 1, 1, 0),
        ({"system": "bm25"}, 1, 0, 1),
        ({"system": "reranker", "reranker": "any"}, 1, 0, 1),
        ({"system": "preload", "preload_skills": 2}, 2, 1, 1),
        ({"system": "no_skills"}, 0, 0, 0),
    ],
)
def test_exposure_is_judged_on_the_full_slate(
    server, monkeypatch, tmp_path, settings, listed, oracle, misled
):
    monkeypatch.setattr(selectors, "load_reranker", lambda _: lambda *_: np.array([0, 1, 1]))
    summary, prompt = evaluate(server, out=tmp_path, **settings)
    after, system = summary["after"], settings["system"]
    assert (after["oracle_exposure"], after["misleading_exposure"]) == (oracle, misled)
    assert [trial.slate for trial in sg.load_trajectories(tmp_path)] == [SLATE]
    assert sum(name in prompt for name in SLATE.names) == listed
    assert (READ_ONE in prompt) == (system == "read_one")
    assert prompt.endswith("/\n") == (listed == 1)
    assert ("Write yes" in prompt) == (system == "preload")
    assert ("skill" not in prompt.lower()) == (system == "no_skills")


def test_a_router_gets_three_tries_and_is_not_asked_again_on_resuming(server, tmp_path):
    tries = ["No idea.", '{"skill_name": "other"}', 'So: {"skill_name": "csv-merge"}']
    settings = {"system": "router", "router_model": "big", "out": tmp_path}
    summary, prompt = evaluate(server, tries, **settings)
    assert (summary["selector"]["top1"], summary["after"]["clean_oracle"]) == (1, 1)
    assert "csv-split" not in prompt
    assert [request["model"] for request in server.requests] == ["big"] * 3 + ["m"] * 2
    assert evaluate(server, **settings)[0] == summary
    assert len(server.requests) == 5


def test_a_router_that_names_nothing_is_counted(server):
    summary, _ = evaluate(server, ["{}"] * 3, system="router")
    assert summary["selector"] == {"top1": 0, "no_pick": 1}


def test_a_skill_free_prompt_keeps_the_papers_other_rules(server):
    _, prompt = evaluate(server, system="no_skills", prompt_style="paper")
    assert "## Working" in prompt and "skill" not in prompt.lower()


@pytest.mark.parametrize("settings", [{"system": "reranker"}, {"preload_skills": 2}])
def test_a_flag_without_its_partner_is_refused(settings):
    with pytest.raises(sg.UserError, match="--system="):
        sg.EvalConfig(**settings)
