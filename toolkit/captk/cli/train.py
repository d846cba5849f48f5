from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from captk.cli._options import Images


def run(
    data: Annotated[list[Path], Argument(help="COCO or Karpathy JSON, Flickr, CSV, TSV, JSON Lines, or folders.")],
    out: Annotated[Path, Option(help="The folder for the checkpoint.")],
    images: Images = None,
    recipe: Annotated[str, Option(help="quick, default, fast, paper, or a TOML file.")] = "quick",
    encoder: Annotated[list[str] | None, Option(help="An alias, id or folder, with @SIZE. Repeat it to fuse.")] = None,
    embedding: Annotated[str | None, Option(help="bert, mbert, tacl, glove, learned, an id or a file.")] = None,
    decoder: Annotated[str | None, Option(help="merge or attend.")] = None,
    epochs: Annotated[int | None, Option(help="In place of the recipe's.")] = None,
    seed: Annotated[int | None, Option(help="In place of the recipe's.")] = None,
    grey: Annotated[bool | None, Option("--grey/--colour", help="Turn photos grey, as the paper does.")] = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace the checkpoint in the folder.")] = False,
) -> None:
    """Train a captioner. If it is killed, the same command resumes."""
    from captk.store.recipe import load_recipe

    settings = load_recipe(
        recipe, encoders=encoder or None, embedding=embedding, decoder=decoder, epochs=epochs, seed=seed, grey=grey
    )

    from captk.training.run import train

    print(train(data, out, settings, images=images, overwrite=overwrite).folder.resolve())
