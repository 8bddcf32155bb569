"""`python -m eal_nmt` is `eal`, as `torchrun -m` can start it."""

import sys

from eal_nmt.cli import main

sys.exit(main())
