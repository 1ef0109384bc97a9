"""Declare the commands that use runs and models."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from latentry.errors import UserError

MODEL_HELP = "A saved model's folder, NAME@ALIAS or NAME/VERSION."
IMAGES_HELP = "Image files, or anything that data.source takes."
Source = Annotated[str, typer.Argument(help="An image file, or anything that data.source takes.")]
Model = Annotated[str, typer.Argument(help=MODEL_HELP)]
OwnModel = Annotated[str | None, typer.Argument(help=f"{MODEL_HELP} By default, models/denoiser, or else models/vae.")]
Folder = Annotated[Path, typer.Argument(metavar="DIR", help="Where to write. No other file there is overwritten.")]
Grid = Annotated[Path, typer.Option("--out", "-o", help="The PNG to write.")]
Count = Annotated[int, typer.Option("--count", "-n", min=1, max=1024, help="How many images.")]
Seed = Annotated[int, typer.Option(min=0, max=2**31 - 1)]
Class = Annotated[
    str | None, typer.Option("--class", metavar="NAME", help="For a model with classes: the class of every image.")
]
Trust = Annotated[bool, typer.Option("--trust", help="Run the code of the components that the model names.")]
OWN_SIZE_HELP = "Keep each image's size, or resize it. A model trained with data.crops keeps a size that all share."
OwnSize = Annotated[bool | None, typer.Option("--own-size/--resize", help=OWN_SIZE_HELP, show_default=False)]

app = typer.Typer()


@app.command()
def ui(port: Annotated[int, typer.Option(min=1, max=65535)] = 5000) -> None:
    """Open the MLflow UI on this project's store."""
    from latentry.cli.commands.runs import ui

    ui(port)


@app.command()
def runs(
    experiment: Annotated[str | None, typer.Argument(help="By default, that of this params.yaml.")] = None,
    trials: Annotated[bool, typer.Option("--trials", help="Include the trials of searches.")] = False,
    limit: Annotated[int, typer.Option(min=1, help="Rows in a table.")] = 20,
) -> None:
    """Compare runs, the best first."""
    from latentry.cli.commands.runs import runs

    runs(experiment, trials, limit)


@app.command()
def promote(
    model: Annotated[str, typer.Argument(help="NAME/VERSION or NAME@ALIAS. With --rollback, NAME.")],
    alias: Annotated[str, typer.Option(help="The alias to move.")] = "champion",
    force: Annotated[bool, typer.Option("--force", help="Even if it is worse or cannot be compared.")] = False,
    rollback: Annotated[bool, typer.Option("--rollback", help="Return the alias to its last holder.")] = False,
) -> None:
    """Give an alias to a version, or roll it back."""
    from latentry.cli.commands.runs import promote

    promote(model, alias, force, rollback)


@app.command()
def pull(
    model: Model,
    folder: Folder,
    layout: Annotated[Literal["latentry", "diffusers", "onnx"], typer.Option("--format")] = "latentry",
    trust: Trust = False,
) -> None:
    """Copy a model to a folder, as it is, for diffusers or as ONNX."""
    from latentry.cli.commands.pull import pull

    pull(model, folder, layout, trust)


@app.command()
def sample(
    model: OwnModel = None,
    out: Grid = Path("samples.png"),
    count: Count = 64,
    seed: Seed = 0,
    temperature: Annotated[float, typer.Option(min=0, max=10, help="Below 1, samples are tamer.")] = 1.0,
    label: Class = None,
    guidance: Annotated[
        float | None,
        typer.Option(min=0, max=20, help="How closely a denoiser keeps to the class. 1 is unguided; the default is 2."),
    ] = None,
    trust: Trust = False,
) -> None:
    """Sample images from a model's sampler, or else from its prior."""
    from latentry.cli.commands.images import sample

    sample(model, out, count, seed, temperature, label, guidance, trust)


@app.command()
def reconstruct(
    model: Model,
    images: Annotated[list[str], typer.Argument(help=IMAGES_HELP)],
    out: Grid = Path("reconstructions.png"),
    count: Count = 32,
    own_size: OwnSize = None,
    label: Class = None,
    trust: Trust = False,
) -> None:
    """Show images, each with its reconstruction to its right."""
    from latentry.cli.commands.images import reconstruct

    reconstruct(model, images, out, count, own_size, label, trust)


@app.command()
def interpolate(
    model: OwnModel = None,
    images: Annotated[list[str] | None, typer.Argument(help="Two image files. By default, two samples.")] = None,
    out: Annotated[Path, typer.Option("--out", "-o", help="A PNG for a row, or a GIF.")] = Path("interpolation.png"),
    steps: Annotated[int | None, typer.Option(min=2, max=256, help="12 in a PNG and 36 in a GIF by default.")] = None,
    spherical: Annotated[bool, typer.Option("--spherical/--linear")] = True,
    seed: Seed = 0,
    label: Class = None,
    trust: Trust = False,
) -> None:
    """Show the path between two images, in a row or as an animation."""
    from latentry.cli.commands.images import interpolate

    interpolate(model, images or [], out, steps, spherical, seed, label, trust)


@app.command()
def score(
    model: Model,
    source: Source,
    out: Annotated[Path, typer.Option("--out", "-o", help="The CSV. The page goes beside it.")] = Path("scores.csv"),
    reference: Annotated[
        str | None, typer.Option(metavar="IMAGES", help="Normal held-out images, in place of the model's own.")
    ] = None,
    maps: Annotated[
        Path | None, typer.Option(metavar="FOLDER", help="Also write each image's map, as a float .npy at its size.")
    ] = None,
    false_alarms: Annotated[float, typer.Option(help="Flag about this share of normal images.")] = 0.05,
    trust: Trust = False,
) -> None:
    """Give each image an anomaly score and a p-value, and show where the flagged ones are strange."""
    from latentry.cli.commands.score import score

    score(model, source, out, reference, trust, maps, false_alarms)


@app.command()
def encode(
    model: Model,
    source: Source,
    folder: Folder,
    parquet: Annotated[
        bool, typer.Option("--parquet", help="Also write a table of path, label and embedding.")
    ] = False,
    latents: Annotated[bool, typer.Option(help="With --parquet, --no-latents writes the table alone.")] = True,
    dataset: Annotated[
        bool, typer.Option("--dataset", help="Write a denoiser's training set instead: scaled latents, as Parquet.")
    ] = False,
    flip: Annotated[bool, typer.Option("--flip", help="With --dataset, also encode training images flipped.")] = False,
    size: Annotated[int | None, typer.Option(min=1, max=4096, help="Fit the images to squares of this side.")] = None,
    own_size: OwnSize = None,
    label: Class = None,
    trust: Trust = False,
) -> None:
    """Write the latent centres and standard deviations of a set of images. MODEL can be a diffusers folder too."""
    from latentry.cli.commands.encode import encode, encode_dataset

    if dataset and (parquet or own_size or not latents):
        raise UserError("--dataset writes latents of one size. Leave out --parquet, --own-size and --no-latents.")
    if flip and not dataset:
        raise UserError("--flip is for a training set. Add --dataset.")
    if dataset:
        encode_dataset(model, source, folder, size, flip, label, trust)
    else:
        encode(model, source, folder, parquet, latents, own_size, label, trust, size)


@app.command()
def decode(
    model: Model,
    latents: Annotated[Path, typer.Argument(help="The folder that `encode` wrote.")],
    folder: Folder,
    label: Class = None,
    trust: Trust = False,
) -> None:
    """Write an image for each latent that this model encoded."""
    from latentry.cli.commands.images import decode_latents

    decode_latents(model, latents, folder, label, trust)
