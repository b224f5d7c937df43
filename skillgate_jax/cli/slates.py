"""Build and freeze slates; with a model, write oracles and misleading skills.

skillgate slates --skills DIR --tasks tasks.csv --out slates    # by retrieval alone
skillgate slates --skills DIR --tasks TASKS --out slates --endpoint URL --model NAME
skillgate slates --skills DIR --tasks TASKS --slates slates     # only report

Give the result to train and eval as --slates. The same command again resumes.
"""

import argparse

from skillgate_jax.cli import flags
from skillgate_jax.cli.output import Output
from skillgate_jax.settings.authoring import SlateConfig
lazy from skillgate_jax.authoring.slates import freeze_slates, slate_tables

_COMMON = (
    *("skills", "tasks", "out", "slate_size", "slate_mix", "split", "data_seed"),
    *("embedder", "reranker", "model", "endpoint", "slates"),
)


def add_flags(parser: argparse.ArgumentParser, full_help: bool) -> None:
    flags.add_settings(parser, SlateConfig, None if full_help else _COMMON)


def configure(arguments: argparse.Namespace) -> SlateConfig:
    given = flags.given_settings(arguments, SlateConfig)
    return SlateConfig(**given if "slates" in given else {"out": "slates"} | given)


def run(arguments: argparse.Namespace) -> Output:
    config = configure(arguments)
    report = freeze_slates(config)
    advice = [f"Give these to train or eval as --slates={config.out}"] if config.out else []
    return Output(report, [*slate_tables(report), *advice])
