"""A study as one HTML file that needs no other file, no network and no script."""

import base64
import io
from collections.abc import Iterator, Sequence
from html import escape

from PIL import Image

from captk.metrics.scores import METRICS
from captk.study import charts
from captk.study.results import Study
from captk.study.tables import Table, tables_of
from captk.training.photos import TrainingPhoto
from captk_engines.images import PhotoError, load_pixels

_SHOWN_PHOTOS = 12
_PHOTO_SIDE = 224
_HEAD = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<title>Encoders against embeddings</title>
<style>
body { font: 15px/1.45 system-ui, sans-serif; color: #1c1c1c; max-width: 80rem; margin: auto; padding: 1rem; }
h2 { margin-top: 2.2rem; }
.scroll { overflow-x: auto; flex: 1 1 20rem; }
table { border-collapse: collapse; }
th, td { padding: .25rem .6rem; border-bottom: 1px solid #ddd; text-align: start; vertical-align: top; }
.figure { text-align: right; font-variant-numeric: tabular-nums; }
td.figure { white-space: nowrap; }
th.figure { min-width: 4em; }
.chart { display: block; width: 100%; max-width: 56rem; margin: 1rem 0; }
.photo { display: flex; flex-wrap: wrap; gap: 1rem; align-items: flex-start; margin: 1.5rem 0; }
</style>
<h1>Encoders against embeddings</h1>"""


def as_html(study: Study, test: Sequence[TrainingPhoto]) -> bytes:
    parts = [_HEAD, f"<p>{escape(study.method)}</p>"]
    parts += [f"<h2>{escape(table.title)}</h2>\n{_table(table)}" for table in tables_of(study)]
    if study.scored:
        parts += [*_charts(study), *_photos(study, test)]
    return "\n".join([*parts, "</html>\n"]).encode(errors="backslashreplace")


def _table(table: Table) -> str:
    def row(cells: Sequence[str], tag: str) -> str:
        kinds = ['dir="auto"' if i < table.text_columns else 'class="figure"' for i in range(len(cells))]
        inner = "".join(f"<{tag} {kind}>{escape(cell)}</{tag}>" for kind, cell in zip(kinds, cells, strict=True))
        return f"<tr>{inner}</tr>"

    rows = "\n".join([row(table.rows[0], "th"), *(row(cells, "td") for cells in table.rows[1:])])
    return f'<div class="scroll"><table>\n{rows}\n</table></div>'


def _image(content: bytes, kind: str, description: str, style: str = "") -> str:
    source = f"data:image/{kind};base64,{base64.b64encode(content).decode()}"
    return f'<img class="{style}" alt="{escape(description)}" src="{source}">'


def _charts(study: Study) -> Iterator[str]:
    def chart(content: bytes, description: str) -> str:
        return _image(content, "svg+xml", f"{description}; the figures are in the first table", "chart")

    yield "<h2>Quality</h2>"
    for metric in ("cider", "bleu4", "bleu3", "bleu2", "bleu1"):
        yield chart(charts.score_bars(study, metric), f"Bars of {METRICS[metric]}")
    yield "<h2>Cost</h2>"
    flops = charts.quality_against(study, "GFLOPs a caption", lambda _, outcome: outcome.flops / 1e9)
    yield chart(flops, "CIDEr against FLOPs")
    if any(cell.latency for cell in study.cells):
        title = "Milliseconds from file to text"
        latency = charts.quality_against(study, title, lambda cell, _: cell.latency.median_ms if cell.latency else None)
        yield chart(latency, "CIDEr against latency")
    yield chart(charts.time_bars(study), "Bars of training time")


def _photos(study: Study, test: Sequence[TrainingPhoto]) -> Iterator[str]:
    yield "<h2>Captions</h2>\n<p>A random sample of the test photos, squeezed as the encoders see them.</p>"
    for place in list(study.scored[0][1].captions)[:_SHOWN_PHOTOS]:
        example, content = test[place].example, io.BytesIO()
        try:
            Image.fromarray(load_pixels(example.photo, [_PHOTO_SIDE])[0]).save(content, "JPEG", quality=85)
        except PhotoError:
            continue
        rows = [["Model", "Caption"], ["Reference", example.captions[0]]]
        rows += [[str(cell), outcome.captions.get(place, "")] for cell, outcome in study.scored]
        picture = _image(content.getvalue(), "jpeg", example.captions[0])
        yield f'<div class="photo">{picture}\n{_table(Table("", rows, 2))}</div>'
