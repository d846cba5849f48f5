import json
from pathlib import Path
from typing import Annotated

from typer import Option

from captk.cli._options import Json, ModelOption


def run(
    model: ModelOption = None,
    recipe: Annotated[str | None, Option(help="Measure this recipe, with random weights, in place of a model.")] = None,
    images: Annotated[Path | None, Option(help="A photo or a folder of them. By default, two samples.")] = None,
    backend: Annotated[list[str] | None, Option(help="Only this back end, or auto. May be repeated.")] = None,
    precision: Annotated[list[str] | None, Option(help="Only fp32, bf16, fp16 or int8. May be repeated.")] = None,
    batch: Annotated[list[int], Option(help="Photos at a time. May be repeated.")] = [1, 8],  # noqa: B006
    beam: Annotated[list[int], Option(help="The search's width; 1 is greedy. May be repeated.")] = [1, 3],  # noqa: B006
    runs: Annotated[int, Option(help="Timed runs at batch 1. Larger batches run fewer times.")] = 16,
    startup: Annotated[bool, Option(help="Measure start-up and peak memory, in a new process a route.")] = True,
    chart: Annotated[Path | None, Option(help="Also draw the times into this .png, .svg or .pdf file.")] = None,
    as_json: Json = False,
) -> None:
    """Measure FLOPs, latency, throughput and memory against eager PyTorch."""
    from captk.bench import bench
    from captk.bench.chart import chart_format, save_chart

    if chart:
        chart_format(chart)  # A wrong name should not wait for the timings.
    benchmark = bench(
        model,
        recipe=recipe,
        images=images,
        backends=backend or (),
        precisions=precision or (),
        batches=batch,
        beams=beam,
        runs=runs,
        startup=startup,
    )
    print(json.dumps(benchmark.as_json()) if as_json else benchmark.as_table())
    if chart:
        save_chart(benchmark, chart)
