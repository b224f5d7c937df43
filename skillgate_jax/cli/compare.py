"""Show paired differences between runs, with intervals over tasks and seeds.

skillgate compare runs/old-descriptions runs/new-descriptions
skillgate compare 'runs/outcome_only-seed*' 'runs/skillgate-seed*' --format=latex
"""

import argparse

from skillgate_jax.cli import flags


def add_flags(parser: argparse.ArgumentParser, full_help: bool) -> None:
    parser.add_argument(
        "baseline", help="A run or log; or a folder or quoted pattern of seeds' runs."
    )
    parser.add_argument("others", nargs="+", help="The same, each compared with the baseline.")
    flags.add_format_flags(parser)
    flags.add_log_flags(parser)


def run(arguments: argparse.Namespace) -> None:
    from skillgate_jax.analysis.compare import compare
    from skillgate_jax.analysis.results import comparison_tables

    result = compare(arguments.baseline, *arguments.others, **flags.log_options(arguments))
    flags.show_tables(result, comparison_tables(result), arguments.format)
