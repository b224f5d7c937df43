"""Measure how often a model, a run or an endpoint opens the right skill.

skillgate eval runs/demo                                      # on its held-out tasks
skillgate eval runs/demo --checkpoint=0 --system=bm25         # its start, BM25 choosing
skillgate eval --model NAME --skills DIR --tasks tasks.csv    # on every task
skillgate eval --endpoint URL --model NAME --skills DIR --tasks tasks.csv --out runs/api
"""

import argparse
from pathlib import Path

from skillgate_jax.cli import flags, output
from skillgate_jax.errors import UserError, nearest
from skillgate_jax.presets import PRESETS
from skillgate_jax.settings import DEFAULT_MODEL, EvalConfig
lazy from skillgate_jax.analysis.stored_run import StoredRun
lazy from skillgate_jax.models.loading import model_folder
lazy from skillgate_jax.training.evaluation import evaluate, run_config
lazy from skillgate_jax.training.export import exported_settings

_COMMON = (
    *("model", "endpoint", "skills", "tasks", "slates", "out"),
    *("checkpoint", "seed", "slate_size", "eval_repeats", "system"),
)


def add_flags(parser: argparse.ArgumentParser, full_help: bool) -> None:
    parser.add_argument(
        "run", metavar="RUN", nargs="?", help="A run's folder; --model takes one too."
    )
    parser.add_argument("--preset", help="Settings to start from.", **flags.one_of(PRESETS))
    flags.add_settings(parser, EvalConfig, None if full_help else _COMMON)


def configure(arguments: argparse.Namespace, downloaded: Path | None = None) -> EvalConfig:
    """The flags, over the settings of the preset, or else of the run or export."""
    given = flags.given_settings(arguments, EvalConfig)
    if arguments.run and "model" in given:
        raise UserError("Give a run's folder or --model, not both.")
    if arguments.run and not (folder := Path(arguments.run).expanduser()).exists():
        hint = nearest(str(folder), map(str, folder.parent.glob("*")))
        raise UserError(f"There is no run at {folder}. A model's name goes after --model.{hint}")
    if "endpoint" in given and "model" not in given:
        raise UserError("With --endpoint, give --model: the name under which it serves the model.")
    model = given["model"] = arguments.run or given.get("model", DEFAULT_MODEL)
    if arguments.preset:
        data = {name: given[name] for name in ("skills", "tasks", "slates") if name in given}
        return PRESETS[arguments.preset](**data).for_evaluation(**given)
    if "endpoint" not in given and StoredRun(Path(model)).is_training_run():
        return run_config(model, **given)
    return EvalConfig(**exported_settings(downloaded or model) | given)


def run(arguments: argparse.Namespace) -> output.Output:
    config = configure(arguments)
    if not config.endpoint and config.model != DEFAULT_MODEL:  # It may be an export on the Hub.
        config = configure(arguments, model_folder(config.model, weights=False))
    return output.of_run(evaluate(config))
