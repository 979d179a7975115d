"""`python -m tessreduce`: the demo, `explain` and `run`."""

import sys

from ._cli import main

sys.exit(main())
