"""Show paired differences between runs, with intervals over tasks and seeds.

skillgate compare runs/old-descriptions runs/new-descriptions
skillgate compare 'runs/outcome_only-seed*' 'runs/skillgate-seed*' --format=latex
"""

import argparse

from skillgate_jax.cli import flags
from skillgate_jax.cli.output import Output
lazy from skillgate_jax.analysis.compare import compare
lazy from skillgate_jax.analysis.results import comparison_tables


def add_flags(parser: argparse.ArgumentParser, full_help: bool) -> None:
    parser.add_argument(
        "baseline",
        metavar="BASELINE",
        help="A run or log; or a folder or quoted pattern of seeds' runs.",
    )
    parser.add_argument(
        "others", metavar="OTHER", nargs="+", help="The same, each compared with the baseline."
    )
    flags.add_log_flags(parser)
    flags.add_format_flag(parser)


def run(arguments: argparse.Namespace) -> Output:
    result = compare(arguments.baseline, *arguments.others, **flags.log_options(arguments))
    return Output(result, comparison_tables(result))
