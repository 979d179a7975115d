"""`python -m tessreduce` runs the demo; `python -m tessreduce explain` prints a plan."""

import sys

from ._cli import main

sys.exit(main())
