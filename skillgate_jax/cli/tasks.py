"""Draft labelled tasks from skills or agent logs, into a CSV file to correct.

skillgate tasks --skills DIR --endpoint URL --model NAME --out tasks.csv
skillgate tasks --skills DIR --logs LOGS --out tasks.csv

The same command again resumes. An existing file is never overwritten.
"""

import argparse

from skillgate_jax.cli import flags
from skillgate_jax.cli.output import Output
from skillgate_jax.settings.authoring import DraftConfig
lazy from skillgate_jax.authoring.drafts import draft_tasks

_COMMON = ("skills", "out", "logs", "model", "endpoint", "tasks_per_skill", "seed")


def add_flags(parser: argparse.ArgumentParser, full_help: bool) -> None:
    flags.add_settings(parser, DraftConfig, None if full_help else _COMMON)


def configure(arguments: argparse.Namespace) -> DraftConfig:
    return DraftConfig(**flags.given_settings(arguments, DraftConfig))


def run(arguments: argparse.Namespace) -> Output:
    config = configure(arguments)
    result = draft_tasks(config)
    lines = [f"{result['tasks']} model-labelled tasks are in {result['out']}. Correct them there."]
    lines += [f"Left out {count}: {cause}." for cause, count in result["left_out"].items()]
    if missing := result["skills_without_tasks"]:
        lines.append(f"{len(missing)} skills have no task, such as {', '.join(missing[:3])}.")
    return Output(result, lines)
