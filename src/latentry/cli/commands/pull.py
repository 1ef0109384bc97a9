"""pull: copy a model out of the registry, as it is, in diffusers' layout or as ONNX."""

import shutil
from pathlib import Path

from latentry import fileio
from latentry.console import say
from latentry.errors import UserError
from latentry.export.card import GAP, Facts, model_card
from latentry.models.folder import RECEIPT, WEIGHTS, read_config, read_trained_on
from latentry.project.outputs import new_files
from latentry.project.paths import METRICS
from latentry.tracking.locate import registered, resolved

README = "README.md"
HERE, ORIGINAL = "path/to/this/folder", "path/to/the/saved/model"


def pull(model: str, out: Path, layout: str, trust: bool) -> None:
    with resolved(model) as (folder, origin):
        config, earlier = read_config(folder), _earlier_pull(out)
        title = f"{origin['name']} version {origin['version']}" if origin else folder.resolve().name
        if layout != "latentry" and WEIGHTS not in earlier and (out / WEIGHTS).exists():
            raise UserError(f"{out} already holds a model. Give the export a folder of its own.")
        with new_files(out, earlier) as draft:
            if layout == "diffusers":
                from latentry.diffusion.denoiser import load_any
                from latentry.export.diffusers import write_diffusers

                write_diffusers(load_any(folder, trust), draft, title)
            elif layout == "onnx":
                from latentry.diffusion.denoiser import load_any
                from latentry.export.onnx import write_onnx

                difference = write_onnx(load_any(folder, trust), draft, title)
            else:
                shutil.copytree(folder, draft, dirs_exist_ok=True, ignore=shutil.ignore_patterns(RECEIPT, draft.name))
            _add_card(draft, title, _card(folder, origin, HERE if layout == "latentry" else None))
            if (out / README).exists() and README not in earlier:  # the user's own
                (draft / README).replace(draft / "MODEL_CARD.md")
            paths = [path for path in sorted(draft.rglob("*")) if path.is_file()]
            files = {path.relative_to(draft).as_posix(): fileio.file_digest(path) for path in paths}
            receipt = origin | {"weights_sha256": config["weights_sha256"], "format": layout, "files": files}
            fileio.write_json(draft / RECEIPT, receipt)
    for name in earlier - {*files, RECEIPT}:
        (out / name).unlink()
    say(f"Pulled {title} to {out}.")
    if layout == "onnx":
        say(f"On its own samples, onnxruntime's outputs are within {difference:.1g} of torch's.")
    if layout == "diffusers" and config.get("encoder_unchanged") is False:
        say("Its encoder was fine-tuned, so diffusion models trained with the original do not work with it.")


def _card(folder: Path, origin: dict[str, str | int], location: str | None) -> str:
    """Its code loads `location`, or else the original.

    A folder keeps its README, or gets the project's metrics if they are its own.
    """
    if origin:
        from latentry.tracking.cards import pulled_card

        with registered(f"{origin['name']}/{origin['version']}") as (registry, version):
            return pulled_card(registry, version, location)
    if (folder / README).exists():
        return ""
    config, trained_on = read_config(folder), read_trained_on(folder)
    metrics = fileio.read_json(METRICS) if METRICS.exists() else {}
    if not isinstance(metrics, dict) or metrics.get("model", {}).get("weights_sha256") != config["weights_sha256"]:
        metrics = {}
    count = None if trained_on is None else len(trained_on)
    return model_card(Facts(location or ORIGINAL, config, metrics, training_images=count))


def _add_card(draft: Path, title: str, card: str) -> None:
    """Below what the layout has to say of itself."""
    readme = draft / README
    above = f"{readme.read_text(encoding='utf-8')}\n## In latentry" if readme.exists() else f"# {title}"
    if card or not readme.exists():
        readme.write_text(f"{above}\n\n{card.replace(GAP, '')}\n", encoding="utf-8")


def _earlier_pull(out: Path) -> frozenset[str]:
    """The files that an earlier pull wrote and nobody has changed since. They alone may be replaced."""
    receipt = fileio.read_json(out / RECEIPT) if (out / RECEIPT).is_file() else None
    if not isinstance(receipt, dict) or not {"weights_sha256", "files"} <= set(receipt):
        return frozenset()
    inside = {name: sha for name, sha in receipt["files"].items() if out.resolve() in (out / name).resolve().parents}
    same = [name for name, sha in inside.items() if (out / name).is_file() and fileio.file_digest(out / name) == sha]
    return frozenset([RECEIPT, *same])
