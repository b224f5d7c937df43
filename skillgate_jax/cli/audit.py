"""Measure how little, and how noisily, outcomes credit the choice of skill.

skillgate audit runs/outcome-only
skillgate audit logs/ --tasks tasks.csv --tokenizer MODEL --bins=paper
"""

import argparse
import re

from skillgate_jax.cli import flags
from skillgate_jax.cli.output import Output
from skillgate_jax.errors import UserError
lazy from skillgate_jax.analysis.audit import PAPER_EDGES, audit
lazy from skillgate_jax.analysis.results import audit_tables


def add_flags(parser: argparse.ArgumentParser, full_help: bool) -> None:
    parser.add_argument("source", metavar="SOURCE", help="A run, a log, or a folder of logs.")
    parser.add_argument(
        "--bins",
        default="5",
        help="How many quantiles of length, edges such as 500,2000, or paper. [5]",
    )
    flags.add_log_flags(parser)
    flags.add_format_flag(parser)


def run(arguments: argparse.Namespace) -> Output:
    if not re.fullmatch(r"paper|[1-9][0-9]?|([1-9][0-9]*,)+([1-9][0-9]*)?", arguments.bins):
        raise UserError(
            f"--bins={arguments.bins}; give a count below 100, edges with commas, or paper."
        )
    edges = [int(edge) for edge in re.findall("[0-9]+", arguments.bins)] or PAPER_EDGES
    bins = edges[0] if arguments.bins.isdecimal() else edges
    result = audit(arguments.source, bins=bins, **flags.log_options(arguments))
    return Output(result, audit_tables(result))
