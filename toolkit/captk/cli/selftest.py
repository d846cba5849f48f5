from pathlib import Path
from typing import Annotated

from typer import Option

from captk.cli._options import ModelOption
from captk_engines.errors import CaptkError


def run(
    model: ModelOption = None,
    recipe: Annotated[str | None, Option(help="Test this recipe with random weights. Default: paper.")] = None,
    out: Annotated[Path, Option(help="Where the report goes.")] = Path("captk-report.md"),
    runs: Annotated[int, Option(help="Timed runs at batch 1.")] = 16,
) -> None:
    """Check, verify and time the back ends on this GPU, and print the path of a report."""
    from captk.selftest.run import selftest

    report = selftest(model, recipe, out, runs)
    print(report.path)
    if report.failures:
        raise CaptkError(f"{len(report.failures)} failed, as {report.path} records; the first: {report.failures[0]}")
