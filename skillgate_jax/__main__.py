"""`python -m skillgate_jax` is the `skillgate` command."""

import sys

from skillgate_jax.cli.main import main

sys.exit(main())
