"""`python -m condrift` is the `condrift` command."""

import sys

from condrift.cli import main

if __name__ == "__main__":
    sys.exit(main())
