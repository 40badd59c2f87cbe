"""Solve each generator's free parameter from its anchor cell.

    python -m benchmarks.paper.simulated.anchors

It reproduces `cells.ANCHORS` within simulation error, on trials independent of the tables'.
"""

from bisect import bisect_left

from benchmarks.paper.simulated.cells import ANCHORS, build_cells
from benchmarks.paper.simulated.rejection_rates import ANCHOR_STREAM, estimate_rejection_rate

REPEAT_COUNT = 500
GRID = [hundredths / 100 for hundredths in range(10, 138)]


def solve_parameter(name: str, solved_parameters: dict[str, float]) -> float:
    """Return the first grid value at which the anchor's rejection rate crosses the paper's."""
    anchor = ANCHORS[name]

    def has_crossed_paper_rate(value: float) -> bool:
        cell = build_cells(**solved_parameters, **{name: value})[anchor.cell]
        rate = estimate_rejection_rate(cell, anchor.criterion, REPEAT_COUNT, ANCHOR_STREAM)
        difference = rate - cell.paper_rates[anchor.criterion]
        return difference <= 0 if name.endswith("noise") else difference >= 0

    return GRID[bisect_left(GRID, True, key=has_crossed_paper_rate)]


def main() -> None:
    solved_parameters: dict[str, float] = {}
    for name in ANCHORS:
        solved_parameters[name] = solve_parameter(name, solved_parameters)
        print(f"{name}: {solved_parameters[name]}", flush=True)


if __name__ == "__main__":
    main()
