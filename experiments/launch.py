"""What every launcher that trains does around its own work."""

import sys
from collections.abc import Callable, Sequence

from absl import app, logging

from skillgate_jax.errors import UserError


def launch(work: Callable[[], None]) -> None:
    """Parses the flags and does the work. A user's mistake gives its message alone."""

    def main(_: Sequence[str]) -> None:
        logging.set_verbosity(logging.WARNING)  # absl's default shows every step of Orbax's saves.
        try:
            work()
        except UserError as error:
            sys.exit(str(error))

    app.run(main)
