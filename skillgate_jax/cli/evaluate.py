"""Measure how often a model, or a run's last checkpoint, opens the right skill.

skillgate eval runs/demo                                      a run, on its held-out tasks
skillgate eval --model NAME --skills DIR --tasks tasks.csv    a model, on every task
"""

import argparse
from pathlib import Path

from skillgate_jax.cli import flags
from skillgate_jax.presets import PRESETS
from skillgate_jax.settings import DEFAULT_MODEL, EvalConfig

_COMMON = ("model", "skills", "tasks", "out", "seed", "slate_size", "eval_repeats")


def add_flags(parser: argparse.ArgumentParser, full_help: bool) -> None:
    parser.add_argument("run", nargs="?", help="A run's folder; --model takes one too.")
    parser.add_argument("--preset", choices=PRESETS, help="Settings to start from.")
    flags.add_settings(parser, EvalConfig, None if full_help else _COMMON)


def run(arguments: argparse.Namespace) -> None:
    given = flags.given_settings(arguments, EvalConfig)
    if arguments.run and "model" in given:
        flags.refuse("Give a run's folder or --model, not both.")
    model = arguments.run or given.get("model", DEFAULT_MODEL)
    from skillgate_jax.training.run import evaluate, run_config
    from skillgate_jax.training.run_folder import RunFolder

    if RunFolder(Path(model)).is_training_run() and not arguments.preset:
        config = run_config(model).replace(**given)
    else:
        config = PRESETS[arguments.preset or "demo"](**given | {"model": model}).for_evaluation()
    flags.show(evaluate(config), arguments.json)
