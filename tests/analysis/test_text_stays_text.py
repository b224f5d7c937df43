"""What users and models wrote is shown as it is, in a page, a notebook and a terminal."""

import html.parser
import io

import rich.console

import skillgate_jax as sg
from skillgate_jax.agent.trajectory import CreditSpan
from skillgate_jax.analysis.plots import learning_curves
from skillgate_jax.analysis.report import tables_html
from skillgate_jax.analysis.tables import Table
from tests.analysis.logs import trial, write

HOSTILE = '"><img src=x onerror=hit()>--></svg>[/b][link=x]:smile:$\\x$\x1b]0;hit\x07\x9b2J'
SHOWN = HOSTILE.replace("\x1b", "␛").replace("\x07", "␇").replace("\x9b", "\ufffd")
TABLE = Table(HOSTILE, [HOSTILE], [[HOSTILE]], [HOSTILE])


class Page(html.parser.HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.names, self.text = set(), ""
        self.feed(source)

    def handle_starttag(self, tag, attributes):
        self.names |= {tag, *dict(attributes)}

    def handle_data(self, data):
        self.text += data


def times_shown(source):
    page = Page(source)
    assert not page.names & {"img", "onerror", "a"}
    assert not set(source) & set("\x1b\x07\x9b")
    return page.text.count(SHOWN)


def hostile_trial():
    slate = sg.Slate((HOSTILE,), (sg.Category.ORACLE,))
    messages = [{"role": role, "content": HOSTILE} for role in (HOSTILE, "assistant")]
    credit = (CreditSpan(0, 0, len(HOSTILE), HOSTILE, 1.0),)
    fields = {"slate": slate, "messages": messages, "credit": credit, "error": HOSTILE}
    return trial(HOSTILE, 1, [HOSTILE], benchmark=HOSTILE, **fields)


def test_in_a_notebook():
    for source, times in ((hostile_trial()._repr_html_(), 6), (tables_html([TABLE]), 4)):
        assert times_shown(source) == times
        assert source.startswith('<div class="tex2jax_ignore mathjax_ignore">')


def test_in_a_figure():
    history = [[{"success": 1.0}]]
    assert times_shown(learning_curves({HOSTILE: history, "other": history})) == 1


def test_in_the_report_of_a_log(tmp_path):
    log = write(tmp_path / "log.jsonl", [hostile_trial()])
    assert times_shown(sg.write_report(log, out=tmp_path / "r.html").read_text()) >= 6


def test_in_a_terminal():
    console = rich.console.Console(file=io.StringIO(), width=300)
    console.print(TABLE)
    assert console.file.getvalue().count(SHOWN) == 4


def test_audits_and_comparisons_show_themselves(tmp_path):
    log = write(tmp_path / "log.jsonl", [hostile_trial()])
    for result, title in ((sg.audit(log), "Sign"), (sg.compare(log, log), "Difference")):
        source = result._repr_mimebundle_((), ())["text/html"]
        assert title in source
        assert "<img" not in source
