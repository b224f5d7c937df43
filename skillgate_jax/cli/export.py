"""Write a run's model as a Hugging Face folder, with its tokeniser and prompt.

skillgate export runs/demo --out models/demo                     # a whole model
skillgate export runs/demo --out models/lora --format adapter    # a PEFT adapter
"""

import argparse

from skillgate_jax.cli import flags
from skillgate_jax.cli.output import Output
lazy from skillgate_jax.training.export import export


def add_flags(parser: argparse.ArgumentParser, full_help: bool) -> None:
    parser.add_argument("run", metavar="RUN", help="A training run's folder.")
    parser.add_argument(
        "--out", metavar="DIR", help="New, empty or an earlier export. [export, in the run]"
    )
    parser.add_argument(
        "--format",
        default="merged",
        help="What to write. [merged]",
        **flags.one_of(("merged", "adapter")),
    )
    parser.add_argument(
        "--checkpoint", type=int, metavar="STEP", help="A saved step; 0 is RL's start. [the last]"
    )
    parser.add_argument(
        "--dtype",
        default="float32",
        help="Of a merged model; bfloat16 halves it, and rounds small updates away. [float32]",
        **flags.one_of(("float32", "bfloat16")),
    )


def run(arguments: argparse.Namespace) -> Output:
    options = {name: getattr(arguments, name) for name in ("format", "checkpoint", "dtype")}
    folder = export(arguments.run, arguments.out, **options)
    result = {"folder": str(folder), "format": arguments.format}
    return Output(result, [f"Exported to {folder}; see its README.md."])
