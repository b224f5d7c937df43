"""Collect a model's verified successes as data for a warm start.

skillgate sft --skills DIR --tasks TASKS --endpoint URL --model NAME --out sft

Give it the training run's --preset, --slates and split, and give the result to
train as --warm_start_data. The same command again resumes.
"""

import argparse
import dataclasses

from skillgate_jax.cli import flags
from skillgate_jax.cli.output import Output
from skillgate_jax.presets import PRESETS
from skillgate_jax.settings import DataConfig, EpisodeConfig
from skillgate_jax.settings.authoring import SftConfig
lazy from skillgate_jax.analysis.tables import Table
lazy from skillgate_jax.authoring.sft import collect_sft_data

_COMMON = (
    *("skills", "tasks", "slates", "out", "model", "endpoint", "attempts"),
    *("teacher", "teacher_endpoint", "retrieved_skills", "reasoning_tokens"),
)


def add_flags(parser: argparse.ArgumentParser, full_help: bool) -> None:
    parser.add_argument(
        "--preset", help="Gives the data, prompt and tools.", **flags.one_of(PRESETS)
    )
    flags.add_settings(parser, SftConfig, None if full_help else _COMMON)


def configure(arguments: argparse.Namespace) -> SftConfig:
    given = {"out": "sft", **flags.given_settings(arguments, SftConfig)}
    if arguments.preset:
        preset = PRESETS[arguments.preset](**flags.given_settings(arguments, DataConfig))
        fields = dataclasses.fields(DataConfig) + dataclasses.fields(EpisodeConfig)
        given = {f.name: getattr(preset, f.name) for f in fields if f.name != "loop_turns"} | given
    return SftConfig(**given)


def run(arguments: argparse.Namespace) -> Output:
    config = configure(arguments)
    report = collect_sft_data(config)
    counts = {name.replace("_", " ").capitalize(): count for name, count in report.items()}
    counts |= {f"Dropped: {cause}": count for cause, count in counts.pop("Dropped").items()}
    rows = [[name, str(count)] for name, count in counts.items()]
    note = f"Train on it with --warm_start_data={config.out}"
    return Output(report, [Table("SFT data", ["What", "How many"], rows, [note])])
