"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

_MODEL = "default, fast, arabic, a checkpoint, a bundle or hf://OWNER/NAME."

ModelArgument = Annotated[str | None, Argument(help=_MODEL)]
ModelOption = Annotated[str | None, Option(help=_MODEL)]
Photos = Annotated[list[Path], Argument(help="Photos, folders of them, or a data set's file, which gives CIDEr.")]
Images = Annotated[Path | None, Option(help="Where a data set's photos are, if not beside its captions.")]
Beam = Annotated[int, Option(help="The search's width. 1 is greedy.")]
Backend = Annotated[str, Option(help="auto, or one of those that captk info lists.")]
Precision = Annotated[str, Option(help="auto, fp32, bf16, fp16 or int8.")]
Json = Annotated[bool, Option("--json", help="Print JSON.")]
