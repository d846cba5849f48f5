"""Options that several commands share."""

from typing import Annotated

from typer import Argument, Option

_MODEL = "default, fast, a checkpoint or a bundle."

ModelArgument = Annotated[str | None, Argument(help=_MODEL)]
ModelOption = Annotated[str | None, Option(help=_MODEL)]
Beam = Annotated[int, Option(help="The search's width. 1 is greedy.")]
Backend = Annotated[str, Option(help="auto, or one of those that captk info lists.")]
Precision = Annotated[str, Option(help="auto, fp32, bf16, fp16 or int8.")]
Json = Annotated[bool, Option("--json", help="Print JSON.")]
