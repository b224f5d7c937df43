"""Write one HTML file of curves, results, the audit and trajectories.

skillgate report runs/demo
skillgate report 'runs/outcome_only-seed*' 'runs/skillgate-seed*' --out methods.html
"""

import argparse

from skillgate_jax.cli import flags
from skillgate_jax.cli.output import Output
lazy from skillgate_jax.analysis.report import write_report


def add_flags(parser: argparse.ArgumentParser, full_help: bool) -> None:
    parser.add_argument(
        "sources",
        metavar="SOURCE",
        nargs="+",
        help="Runs or logs. Several are compared with the first.",
    )
    parser.add_argument(
        "--out", metavar="FILE", help="By default report.html, in a single run's folder."
    )
    flags.add_log_flags(parser)


def run(arguments: argparse.Namespace) -> Output:
    path = write_report(*arguments.sources, out=arguments.out, **flags.log_options(arguments))
    return Output({"report": str(path)}, [str(path)])
