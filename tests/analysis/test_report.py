import dataclasses
import json
import shutil

import numpy as np
import pytest
import scipy.stats

import skillgate_jax as sg
from skillgate_jax.agent.trajectory import CreditSpan
from skillgate_jax.analysis import report
from skillgate_jax.analysis.plots import curve, learning_curves
from skillgate_jax.analysis.summary import summarise_held_out
from skillgate_jax.cli.main import main
from skillgate_jax.training.credit_spans import credit_spans
from skillgate_jax.training.methods import skillgate
from skillgate_jax.training.run_folder import RunFolder
from tests.episodes import LIBRARY, NO, RIGHT, WRONG, YES, act, problem

HOSTILE = '</script><img src=x onerror="window.hit=1"><b>$x$\x1b[2J'
SCRIPTS = [[RIGHT, YES, HOSTILE], [RIGHT, NO, "Done."], [WRONG, NO, "Done."], ["No."]]


@pytest.fixture(scope="module")
def played(policy):
    library = LIBRARY | {"csv-split": sg.Skill("csv-split", HOSTILE, HOSTILE)}
    problems = [problem(HOSTILE, library=library)]
    trials = act(policy, SCRIPTS, problems)
    credit = skillgate(sg.make_batch(trials))
    spans = credit_spans(trials, credit, policy.tokenizer)
    return (
        problems,
        [dataclasses.replace(t, credit=s) for t, s in zip(trials, spans, strict=True)],
        credit,
    )


@pytest.fixture(scope="module")
def run(played, tmp_path_factory):
    (problems, trials, _), folder = played, RunFolder(tmp_path_factory.mktemp("run"))
    with folder.claim(sg.TrainConfig(system_prompt=HOSTILE), ""):
        folder.write_descriptions(problems)
        for step in (1, 2):
            grouped = [dataclasses.replace(t, group=step) for t in trials]
            folder.log_step({"step": step, "clean_oracle": step / 4, "success": None}, grouped)
        folder.write_trajectories("after", trials)
        summary = summarise_held_out(problems, {"before": trials, "after": trials}, {})
        folder.write_json("summary.json", summary)
    return folder.path


@pytest.fixture
def page():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not on the PATH")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=chromium, args=["--disable-background-networking"]
        )
        yield browser.new_page(offline=True)
        browser.close()


def test_credit_is_kept_as_spans_of_the_text(played):
    first, *_, silent = played[1]
    name = RIGHT.index("csv-merge")
    assert first.credit[:2] == (
        CreditSpan(0, name, name + len("csv-merge"), "selector", pytest.approx(1 / 3)),
        CreditSpan(1, 0, len(YES), "task", pytest.approx(1.5, abs=1e-4)),
    )
    assert silent.credit == (CreditSpan(0, 0, 3, "task", pytest.approx(-0.5, abs=1e-4)),)


def test_in_a_browser_it_filters_colours_and_keeps_text_as_text(run, page):
    requests, errors = [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("pageerror", errors.append)
    page.goto(address := sg.write_report(run).as_uri())
    assert (requests, errors, page.evaluate("window.hit")) == ([address], [], None)
    assert (page.locator("img").count(), page.locator("svg").count()) == (0, 2)
    shown = HOSTILE.replace("\x1b", "␛")
    assert page.locator(".pairs td").all_inner_texts() == [
        "3 of 12",
        "csv-merge\nJoins tables.",
        f"csv-split\n{shown}",
    ]

    visible = page.locator(".sg-trajectory:visible")
    assert visible.count() == 12
    page.select_option("[name=read]", "clean")
    assert visible.count() == 6
    page.select_option("[name=outcome]", "passed")
    assert (visible.count(), page.inner_text("output")) == (3, "3")
    visible.first.locator("summary").click()
    assert visible.first.locator(".sg-selector.sg-up").inner_text() == "csv-merge"
    assert visible.first.locator(".sg-task.sg-up").all_inner_texts() == [YES, shown]
    colour = visible.first.locator(".sg-selector").evaluate(
        "e => getComputedStyle(e).backgroundColor"
    )
    assert colour.startswith("rgba(0, 158, 115")


def test_two_arms_are_compared_and_a_sample_is_stated(run, tmp_path, monkeypatch):
    monkeypatch.setattr(report, "SHOWN_TRAJECTORIES", 10)
    other = shutil.copytree(run, tmp_path / "other")
    assert main(["report", str(run), str(other), f"--out={tmp_path}/both.html"]) == 0
    text = (tmp_path / "both.html").read_text()
    assert text.count("A random sample of 5 of the 12") == 2
    assert text.count('<details class="sg-trajectory"') == 10
    assert "+0.0 [+0.0, +0.0]" in text


def test_another_tools_log_gets_a_report(tmp_path):
    messages = [{"role": "user", "content": "Join."}, {"role": "assistant", "content": WRONG}]
    (tmp_path / "log.json").write_text(json.dumps(messages))
    (tmp_path / "tasks.csv").write_text("instruction,skills\nJoin.,csv-merge")
    path = sg.write_report(
        tmp_path / "log.json", out=tmp_path / "r.html", tasks=tmp_path / "tasks.csv"
    )
    assert "<b>csv-split</b>" in path.read_text()
    assert "1 of 1 episodes have no rewards" in path.read_text()


def test_bands_are_t_intervals_over_seeds():
    seeds = [[{"success": level}] * 4 for level in (0.4, 0.5, 0.6)]
    half = scipy.stats.t.ppf(0.975, 2) * 0.1 / 3**0.5
    np.testing.assert_allclose(curve(seeds, "success"), [[2.5, 0.5, 0.5 - half, 0.5 + half]])


def test_notebook_objects_show_themselves(played, run):
    _, trials, credit = played
    assert "&lt;/script&gt;" in trials[0]._repr_html_()
    assert credit._repr_html_().count("selector, advantage +0.33") == 2
    folder = RunFolder(run)
    shown = sg.Run(None, folder.read_json("summary.json"), folder.history(), run)._repr_html_()
    assert "<svg" in shown
    assert "<td>Read the oracle alone</td><td>50.0%" in shown


def test_the_same_figure_is_the_same_text():
    arms = {"arm": [[{"step": step, "clean_oracle": step / 4} for step in (1, 2)]]}
    assert "<svg" in learning_curves(arms) == learning_curves(arms)
