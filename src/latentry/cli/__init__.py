"""The `latentry` command. Each subcommand imports its own work, so that --help is instant."""

import errno
import gc
import os
import signal
import sys

import typer

from latentry.cli import models, pipeline
from latentry.errors import UserError

ADVICE = {
    errno.ENOSPC: "Free some space",
    errno.EDQUOT: "Free some space",
    errno.EROFS: "Work in a folder that can be written",
    errno.EACCES: "Give your user access to it",
}

app = typer.Typer(
    help="From a set of images to a tuned, evaluated, registered variational autoencoder with one `dvc repro`.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.add_typer(pipeline.app)
app.add_typer(models.app)


def _advice(error: OSError) -> str:
    """Find the advice by the error's text, since shutil gathers the errors of a copy into one that has no number."""
    return next((advice for number, advice in ADVICE.items() if os.strerror(number) in str(error)), "Fix that")


def main() -> None:
    gc.set_threshold(200_000)  # at the default, collecting takes a fifth of the time that imports do
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # so that runs are closed on the way out
    try:
        app()
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
    except UserError as error:
        sys.exit(f"Error: {error}")
    except OSError as error:
        cause = f"{error.strerror or error}{f': {error.filename}' if error.filename else ''}"
        sys.exit(f"Error: {cause}. {_advice(error)}, and run again.")
    finally:
        gc.freeze()  # or a last collection would delay the exit by a second
