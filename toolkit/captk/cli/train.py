import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from captk.cli._options import Images
from captk_engines.errors import UsageError

_FEW_PHOTOS = 2000


def run(
    data: Annotated[list[Path], Argument(help="COCO or Karpathy JSON, Flickr, CSV, TSV, JSON Lines, or folders.")],
    out: Annotated[Path, Option(help="The folder for the checkpoint.")],
    start: Annotated[
        str | None, Option("--from", metavar="MODEL", help="Fine-tune a shipped model or a checkpoint.")
    ] = None,
    images: Images = None,
    recipe: Annotated[
        str | None, Option(help="quick (if none is named), default, fast, arabic, paper, or a TOML file.")
    ] = None,
    encoder: Annotated[list[str] | None, Option(help="An alias, id or folder, with @SIZE. Repeat it to fuse.")] = None,
    embedding: Annotated[str | None, Option(help="bert, mbert, tacl, glove, learned, an id or a file.")] = None,
    decoder: Annotated[str | None, Option(help="merge or attend.")] = None,
    epochs: Annotated[int | None, Option(help="In place of the recipe's.")] = None,
    seed: Annotated[int | None, Option(help="In place of the recipe's.")] = None,
    grey: Annotated[bool | None, Option("--grey/--colour", help="Turn photos grey, as the paper does.")] = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace the checkpoint in the folder.")] = False,
) -> None:
    """Train a captioner, or fine-tune one. If it is killed, the same command resumes."""
    if start is not None:
        parts = {"--recipe": recipe, "--encoder": encoder or None, "--embedding": embedding, "--decoder": decoder}
        if given := [name for name, value in (parts | {"--grey or --colour": grey}).items() if value is not None]:
            raise UsageError(f"--from keeps the parts of {start}, so it takes no {given[0]}; leave one of them out")

        from captk.training.tuning.run import fine_tune

        print(
            fine_tune(data, out, start, images=images, epochs=epochs, seed=seed, overwrite=overwrite).folder.resolve()
        )
        return

    from captk.store.recipe import load_recipe

    changes = {"embedding": embedding, "decoder": decoder, "epochs": epochs, "seed": seed, "grey": grey}
    settings = load_recipe(recipe or "quick", encoders=encoder or None, **changes)

    from captk.training.run import train

    checkpoint = train(data, out, settings, images=images, overwrite=overwrite)
    if checkpoint.record.photos < _FEW_PHOTOS:
        print(
            f"This model knows nothing but these {checkpoint.record.photos} photos. To keep what a shipped English "
            "model knows, add --from fast for your wording, or use captk teach for your things' names.",
            file=sys.stderr,
        )
    print(checkpoint.folder.resolve())
