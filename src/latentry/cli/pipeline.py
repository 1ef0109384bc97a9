"""Define the commands that make a project, run its stages and judge its results."""

from importlib import import_module
from pathlib import Path
from typing import Annotated

import typer

from latentry.cli.models import Trust
from latentry.errors import UserError
from latentry.project import paths

STAGES = {
    "check": "Stage: check params.yaml, and note changes of code or source images.",
    "fetch": "Stage: get and decode the images.",
    "validate": "Stage: write the manifest and check it.",
    "prepare": "Stage: write the three splits.",
    "tune": "Stage: search the params that have a list or a range, with Ray Tune.",
    "train": "Stage: train the model.",
    "train-2d": "Stage: train the 2-D model for the report.",
    "evaluate": "Stage: write reports/metrics.json.",
    "report": "Stage: write reports/index.html.",
    "register": "Stage: complete the MLflow runs and register the model.",
}
DIFFUSION_STAGES = {
    "pull": ("pull_autoencoder", "Pull the best autoencoder for these images."),
    "encode": ("encode", "Encode the training and validation images."),
    "train": ("train_denoiser", "Train the denoiser."),
    "generate": ("generate", "Generate samples, score them and write reports/diffusion/."),
    "register": ("register_denoiser", "Register the denoiser."),
}
BASELINE_HELP = "The accepted metrics.json, or a model: NAME@ALIAS, NAME/VERSION or a folder."
CANDIDATE_HELP = "What to judge. By default reports/metrics.json or, against a model, models/vae."
TOLERANCE_HELP = "In the metric's units. By default from the seed noise, or else a share of the metric."

app = typer.Typer()
RECIPES = (
    "quickstart, folder, ladder, defects, latent-diffusion, kl-f8, fine-tune-decoder, cifar10, reference, mnist, "
    "mnist-best, rate-distortion, collapse or vq-vae."
)
diffusion = typer.Typer(help="The further stages of the latent-diffusion recipe.", no_args_is_help=True)
app.add_typer(diffusion, name="diffusion")


@app.command()
def init(
    folder: Annotated[Path, typer.Argument(metavar="DIR")],
    recipe: Annotated[str, typer.Option(help=RECIPES)] = "quickstart",
    settings: Annotated[
        list[str] | None, typer.Option("--set", metavar="SECTION.KEY=VALUE", help="Change a param. Repeatable.")
    ] = None,
) -> None:
    """Make a ready git + DVC project."""
    from latentry.project.init import init

    init(folder, recipe, settings or [])


@app.command()
def upgrade() -> None:
    """Bring this project's files up to date, keeping your values, comments and stages."""
    from latentry.project.upgrade import upgrade

    upgrade()


def _add_stage(group: typer.Typer, name: str, module: str, text: str) -> None:
    @group.command(name, help=text)
    def stage() -> None:
        from latentry.project.running import run_stage

        command = f"latentry diffusion {name}" if group is diffusion else f"latentry {name}"
        run_stage(command, import_module(f"latentry.pipeline.{module}").run)


for _name, _text in STAGES.items():
    _add_stage(app, _name, _name.replace("-", "_"), _text)
for _name, (_module, _text) in DIFFUSION_STAGES.items():
    _add_stage(diffusion, _name, _module, _text)


@app.command()
def gate(
    baseline: Annotated[str, typer.Option(help=BASELINE_HELP)] = str(paths.BASELINE),
    candidate: Annotated[str | None, typer.Option(help=CANDIDATE_HELP)] = None,
    tolerance: Annotated[float | None, typer.Option(min=0, help=TOLERANCE_HELP)] = None,
    accept: Annotated[bool, typer.Option("--accept", help="Make the candidate the baseline.")] = False,
    trust: Trust = False,
    identical: Annotated[bool, typer.Option("--allow-identical", help="Exit 0 if two models are the same.")] = False,
) -> None:
    """Judge validation results against a baseline.

    Exit 0: they hold. 1: they regressed. 2: they cannot be compared or read.
    """
    from latentry.cli.commands.gate import gate

    try:
        raise typer.Exit(gate(baseline, candidate, tolerance, accept, trust, identical))
    except UserError as error:
        typer.echo(f"Error: {error}", err=True)
        raise typer.Exit(2) from None


@app.command()
def selfcheck() -> None:
    """Check evaluation itself, on small frozen weights."""
    from latentry.evaluation.selfcheck import drifts

    if found := drifts():
        print("**Evaluation has changed**, so no metric can be trusted. On the frozen weights:")
        print("\n".join(f"- {line}" for line in found))
        raise typer.Exit(1)
    print("The frozen weights score what they were recorded to.")
