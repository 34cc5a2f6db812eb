"""`python -m delta_world` is the `delta-world` command."""

import sys

from delta_world.cli.main import main

sys.exit(main())
