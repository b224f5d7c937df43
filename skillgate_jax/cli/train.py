"""Warm-start a model, train its choice of skill, and evaluate it before and after.

  skillgate train --out runs/demo                                  the built-in benchmark
  skillgate train --skills DIR --tasks tasks.csv --out runs/mine   your own skills

The same command again resumes.
"""

import argparse

from skillgate_jax.cli import flags
from skillgate_jax.presets import PRESETS
from skillgate_jax.settings import TrainConfig

_COMMON = ("out", "skills", "tasks", "model", "method", "steps", "seed", "slate_size", "split")


def add_flags(parser: argparse.ArgumentParser, full_help: bool) -> None:
    parser.add_argument("--preset", choices=PRESETS, default="demo", help="Settings to start from.")
    flags.add_settings(parser, TrainConfig, None if full_help else _COMMON)


def run(arguments: argparse.Namespace) -> None:
    given = {"out": f"runs/{arguments.preset}", **flags.given_settings(arguments, TrainConfig)}
    config = PRESETS[arguments.preset](**given)
    from skillgate_jax.training.run import train

    flags.show(train(config), arguments.json)
