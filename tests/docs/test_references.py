"""The links, commands, flags and names that the manual and the help mention all exist."""

import functools
import importlib
import importlib.util
import re

import pytest
from absl import flags

import skillgate_jax as sg
import skillgate_kernels as sk
from skillgate_jax.cli.parsing import COMMANDS, command_parser, parse
from tests.docs import pages

each_page = pytest.mark.parametrize("page", pages.PAGES, ids=str)
_PLACEHOLDERS = {"URL": "https://example.invalid/v1", "N": "2"}
_launchers = {}


def launcher_flags(name):
    """Launchers reuse the names of flags, so each one's are moved out of absl's one registry."""

    def move_flags():
        for module, defined in list(flags.FLAGS.flags_by_module_dict().items()):
            for flag in list(defined) if module.startswith("experiments.") else ():
                _launchers.setdefault(module, flags.FlagValues())[flag.name] = flag
                delattr(flags.FLAGS, flag.name)

    if importlib.util.find_spec(name).submodule_search_locations:
        name += ".__main__"
    move_flags()
    importlib.import_module(name)
    move_flags()
    return _launchers[name]


def check_command(words):
    """Parses a command and checks its settings, but runs nothing."""
    words = [word for word in words if word != "..." and not word.startswith("[")]
    words = [re.sub(r"\b(URL|N)$", lambda x: _PLACEHOLDERS[x[0]], word) for word in words]
    if words[0] == "python":
        parser = launcher_flags(words[2])
        assert parser(words[2:]) == [words[2]]
        parser.unparse_flags()
    elif {"--help", "--helpfull"} & set(words):
        with pytest.raises(SystemExit, match="0"):
            parse(words[1:])
    else:
        arguments = parse(words[1:])
        command = COMMANDS[arguments.command]
        # The settings of a run that is not here cannot be known.
        if hasattr(command, "configure") and not getattr(arguments, "run", None):
            method = getattr(command.configure(arguments), "method", "skillgate")
            assert ":" in method or method in sg.METHODS


@functools.cache
def known_flags():
    helps = (command_parser(name, full_help=True).format_help() for name in COMMANDS)
    sources = (path.read_text() for path in pages.ROOT.glob("experiments/**/*.py"))
    launchers = re.findall(r'DEFINE_\w+\(\s*"(\w+)"', "".join(sources))
    return {*re.findall(r"^  --(\w+)", "".join(helps), re.M), *launchers}


@pytest.mark.parametrize("page", [*filter(pages.commands, pages.PAGES)], ids=str)
def test_its_commands_parse(page):
    for words in pages.commands(page):
        check_command(words)


@pytest.mark.parametrize("command", COMMANDS)
def test_the_examples_in_its_help_parse(command):
    examples = pages.commands_in(command_parser(command).format_help())
    assert {words[1] for words in examples} == {command}
    for words in examples:
        check_command(words)


@pytest.mark.parametrize(
    ("line", "error"),
    [
        ("skillgate train \\\n  --split=skills  # A comment.", sg.UserError),
        ("SEED=1 skillgate train --method=none", AssertionError),
        ("python -m experiments.train --out=x --seed=1 > log", flags.UnrecognizedFlagError),
    ],
)
def test_a_wrong_command_is_noticed(line, error):
    [words] = pages.commands_in(line)
    with pytest.raises(error):
        check_command(words)


@each_page
def test_its_links_lead_somewhere(page):
    for link in pages.links(page):
        if not re.match(r"\w+:", link):
            path, _, anchor = link.partition("#")
            target = page.parent / path if path else page
            assert (pages.ROOT / target).exists(), link
            assert not anchor or anchor in pages.anchors(target), link


@each_page
def test_its_flags_and_names_exist(page):
    code = " ".join(pages.inline_code(page))
    # Other programs' flags have hyphens, and ours underscores.
    assert set(re.findall(r"(?<![\w-])--(?!xla)([a-z]+(?:_[a-z]+)+)\b", code)) <= known_flags()
    for alias, name in re.findall(r"\b(sg|sk)\.(\w+)", code):
        assert hasattr({"sg": sg, "sk": sk}[alias], name), f"{alias}.{name}"
