from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from captk_engines.errors import CaptkError


def run(
    data: Annotated[Path, Argument(help="Photos with captions, as for captk train.")],
    out: Annotated[Path, Option(help="The folder for the checkpoints, results.csv and report.html.")],
    encoder: Annotated[list[str] | None, Option(help="An encoder, or a fusion as a+b. May be repeated.")] = None,
    embedding: Annotated[list[str] | None, Option(help="As for captk train. May be repeated.")] = None,
    paper: Annotated[bool, Option("--paper", help="The paper's 51 models, its recipe, and grey photos.")] = False,
    recipe: Annotated[str | None, Option(help="The other settings: quick, unless --paper is given.")] = None,
    decoder: Annotated[str | None, Option(help="merge or attend, in place of the recipe's.")] = None,
    epochs: Annotated[int | None, Option(help="In place of the recipe's.")] = None,
    seed: Annotated[int | None, Option(help="In place of the recipe's.")] = None,
    grey: Annotated[bool | None, Option("--grey/--colour", help="In place of the recipe's or the paper's.")] = None,
    images: Annotated[Path | None, Option(help="Where the photos are, if not beside the captions.")] = None,
    test: Annotated[Path | None, Option(help="Score on this data set, not on a part of DATA.")] = None,
    test_images: Annotated[Path | None, Option(help="Where its photos are, if not with the others.")] = None,
    latency: Annotated[bool, Option(help="Export each architecture and time it.")] = True,
) -> None:
    """Compare encoders and fusions against embeddings. If it is killed, the same command resumes."""
    from captk.study import study
    from captk.study.tables import as_markdown

    found = study(
        data,
        out,
        encoder or (),
        embedding or (),
        images=images,
        test=test,
        test_images=test_images,
        recipe=recipe,
        paper=paper,
        decoder=decoder,
        epochs=epochs,
        seed=seed,
        grey=grey,
        latency=latency,
    )
    print(as_markdown(found))
    if found.failed:
        raise CaptkError(f"{len(found.failed)} of {len(found.cells)} models failed; the same command tries them again")
