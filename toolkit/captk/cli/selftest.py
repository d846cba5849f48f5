from pathlib import Path
from typing import Annotated

from typer import Option

from captk.cli._options import ModelOption
from captk_engines.errors import CaptkError
from captk_engines.progress import log


def run(
    model: ModelOption = None,
    recipe: Annotated[str | None, Option(help="Test this recipe with random weights.")] = None,
    quick: Annotated[bool, Option("--quick", help="Leave out the paper's model, which takes the longest.")] = False,
    out: Annotated[Path, Option(help="Where the report goes.")] = Path("captk-report.md"),
    runs: Annotated[int, Option(help="Timed runs at batch 1.")] = 16,
) -> None:
    """Check, verify and time the back ends on this GPU, and print the path of a report."""
    from captk.selftest import selftest

    report = selftest(model, recipe, out, runs, quick)
    for what, why in report.skipped.items():
        log.info(f"not run: {what}: {why}")
    print(report.path)
    if report.failures:
        raise CaptkError(f"{len(report.failures)} failed, as {report.path} records; the first: {report.failures[0]}")
