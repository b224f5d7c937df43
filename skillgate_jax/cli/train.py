"""Train a model's choice of skill, and evaluate it before and after.

skillgate train --out runs/demo                                   # built-in tasks
skillgate train --skills DIR --tasks tasks.csv --out runs/mine    # your own

Without --out, the run goes to runs/PRESET. The same command again resumes.
"""

import argparse

from skillgate_jax.cli import flags, output
from skillgate_jax.errors import UserError
from skillgate_jax.presets import PRESETS
from skillgate_jax.settings import TrainConfig
lazy from skillgate_jax.training.dry_run import dry_run, memory_table
lazy from skillgate_jax.training.run import train

_COMMON = ("out", "skills", "tasks", "model", "method", "steps", "seed", "slate_size", "split")


def add_flags(parser: argparse.ArgumentParser, full_help: bool) -> None:
    parser.add_argument(
        "--preset", default="demo", help="Settings to start from. [demo]", **flags.one_of(PRESETS)
    )
    flags.add_settings(parser, TrainConfig, None if full_help else _COMMON)
    parser.add_argument(
        "--dry_run", action="store_true", help="Only estimate each device's memory."
    )
    parser.add_argument(
        "--prompt_tokens",
        type=int,
        metavar="N",
        help="For --dry_run, in place of your tasks' longest." if full_help else argparse.SUPPRESS,
    )


def configure(arguments: argparse.Namespace) -> TrainConfig:
    if arguments.prompt_tokens is not None and not arguments.dry_run:
        raise UserError("--prompt_tokens is for --dry_run; leave it out.")
    given = {"out": f"runs/{arguments.preset}", **flags.given_settings(arguments, TrainConfig)}
    return PRESETS[arguments.preset](**given)


def run(arguments: argparse.Namespace) -> output.Output:
    config = configure(arguments)
    if arguments.dry_run:
        estimate = dry_run(config, prompt_tokens=arguments.prompt_tokens)
        return output.Output(estimate, [memory_table(estimate)])
    return output.of_run(train(config))
