"""Validate skills and tasks before a long run.

skillgate check --skills DIR                      # every skill file
skillgate check --skills DIR --tasks tasks.csv    # and every task's labels
skillgate check --tasks FOLDER                    # each task, solved and untouched
"""

import argparse

from skillgate_jax.cli import flags
from skillgate_jax.cli.output import Output
from skillgate_jax.settings.check import CheckConfig
lazy from skillgate_jax.analysis.check import check

_COMMON = ("skills", "tasks", "only_tasks", "sandbox", "sandbox_tools", "verifier_network")


def add_flags(parser: argparse.ArgumentParser, full_help: bool) -> None:
    flags.add_settings(parser, CheckConfig, None if full_help else _COMMON)


def configure(arguments: argparse.Namespace) -> CheckConfig:
    return CheckConfig(**flags.given_settings(arguments, CheckConfig))


def run(arguments: argparse.Namespace) -> Output:
    config = configure(arguments)
    result = check(config)
    counts = f"Skills: {result.skills}. Tasks: {result.tasks}. Warnings: {len(result.warnings)}."
    parts = [
        *result.sandboxes,
        *(f"Warning: {each}" for each in result.warnings),
        *([result.table()] if result.idle else []),
        counts if result.problems else f"{counts} No problems.",
    ]
    failure = "\n".join([f"Problems: {len(result.problems)}.", *result.problems])
    return Output(result.summary, parts, failure if result.problems else "")
