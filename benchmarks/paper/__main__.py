"""Reproduce section 5 of the CDD paper. Without --sales, only its simulations run."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from benchmarks.paper import runner
from benchmarks.paper.criteria import CRITERIA
from benchmarks.paper.price_paid.sales import REGIONS, SOURCES, load_study
from benchmarks.paper.reporting.figures import save_figures
from benchmarks.paper.reporting.tables import format_report


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.paper", description=__doc__)
    add_argument = parser.add_argument
    add_argument(
        "--parts",
        nargs="*",
        choices=runner.SIMULATED_PARTS + runner.REAL_DATA_PARTS,
        help="none: report only",
    )
    add_argument(
        "--only", nargs="+", choices=CRITERIA, default=list(CRITERIA), help="criteria to run"
    )
    add_argument("--without", nargs="+", choices=CRITERIA, default=[], help="criteria to exclude")
    add_argument("--fraction", type=float, default=1.0, help="fraction of the paper's repeats")
    add_argument("--workers", type=int, default=2)
    add_argument(
        "--out", type=Path, default=Path("build/paper"), help="results, report and figures"
    )
    add_argument(
        "--sales", type=Path, nargs="+", help="Price Paid: official pp-YYYY.csv, or an extract"
    )
    add_argument("--index", type=Path, help="the UK House Price Index, with the column Index_SA")
    add_argument("--target", default="TF", help="a postcode area or district; the paper's is PE")
    add_argument(
        "--sources", default=SOURCES, help="15 areas or districts; the first 5 set thresholds"
    )
    add_argument(
        "--last-month", default="2025-03", help="end of the test period; the paper's is 2026-06"
    )
    add_argument(
        "--region", nargs="+", default=[], metavar="AREA=REGION", help="index region of an area"
    )
    return parser


def main(arguments: Sequence[str] | None = None) -> None:
    parser = build_parser()
    options = parser.parse_args(arguments)
    part_names = options.parts
    if part_names is None:
        part_names = runner.SIMULATED_PARTS + (runner.REAL_DATA_PARTS if options.sales else ())
    if not 0 < options.fraction <= 1:
        parser.error("--fraction must be above 0 and at most 1")
    study = None
    if set(part_names) & set(runner.REAL_DATA_PARTS):
        if not (options.sales and options.index):
            parser.error(f"{', '.join(runner.REAL_DATA_PARTS)} need --sales and --index")
        regions = REGIONS | dict(assignment.partition("=")[::2] for assignment in options.region)
        postcodes = options.target, options.sources.split(",")
        try:
            study = load_study(
                options.sales,
                options.index,
                *postcodes,
                options.last_month,
                regions,
            )
        except (OSError, ValueError) as error:
            parser.error(str(error))

    # The report includes earlier results in the directory, so each study and fraction has its own.
    output_directory = options.out / f"{options.target}-{options.last_month}-{options.fraction:g}"
    output_directory.mkdir(parents=True, exist_ok=True)
    jobs = [
        job
        for part_name in part_names
        for criterion in options.only
        if criterion not in options.without
        for job in runner.create_jobs(part_name, criterion, study, options.fraction)
    ]
    seconds_by_file = runner.run_jobs(jobs, output_directory, options.workers)
    results = runner.load_results(output_directory)
    report_text = format_report(results)
    (output_directory / "report.md").write_text(report_text, encoding="utf-8")
    save_figures(results, output_directory)
    print(report_text)
    for (part_name, criterion), cpu_seconds in seconds_by_file.items():
        print(f"{part_name}, {criterion}: {cpu_seconds:.1f} s of CPU")
    print(f"The report and the figures are in {output_directory}")


if __name__ == "__main__":
    main()
