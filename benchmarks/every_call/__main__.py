"""Print the CPU time of each call on each table, and the baseline's time divided by it.

python -m benchmarks.every_call [--filter REGEX] [--tables NAME ...] [--engines NAME ...]
"""

import argparse
import re

from benchmarks.every_call.measurement import CALLS, print_table
from benchmarks.every_call.problems import TABLES
from benchmarks.speed.isolation import run_in_new_process


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--filter", help="regular expression on the call names")
    parser.add_argument("--tables", nargs="+", choices=TABLES, default=list(TABLES))
    parser.add_argument("--engines", nargs="+", choices=("cpp", "numba"), default=["cpp", "numba"])
    parser.add_argument("--repeats", type=int, default=9, help="maximum timings per cell")
    parser.add_argument("--first-seed", type=int, default=0, help="seed of the tables")
    options = parser.parse_args()
    for engine in options.engines:
        call_names = [name for name in CALLS if re.search(options.filter or "", name)]
        if engine == "numba" and not options.filter:
            call_names = [name for name in call_names if CALLS[name].compare_engines]
        run_in_new_process(engine, print_table, engine, call_names, options)


if __name__ == "__main__":
    main()
