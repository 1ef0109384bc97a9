"""Copy a model out of the registry, as it is, in diffusers' layout or as ONNX."""

from pathlib import Path

from latentry import fileio
from latentry.console import say
from latentry.errors import UserError
from latentry.export.card import GAP, Facts, model_card
from latentry.models.folder import CARDS, RECEIPT, WEIGHTS, copy_model, read_config, read_trained_on
from latentry.project.paths import METRICS
from latentry.tracking.locate import registered, resolved

README, SECOND_CARD = CARDS
HERE, ORIGINAL = "path/to/this/folder", "path/to/the/saved/model"


def pull(model: str, out: Path, layout: str, trust: bool) -> None:
    with resolved(model) as (folder, origin):
        config, earlier = read_config(folder), fileio.read_receipt(out / RECEIPT)
        own = fileio.unchanged(out, earlier)
        replaces = bool(own) and fileio.read_json(out / RECEIPT).get("weights_sha256") != config["weights_sha256"]
        title = f"{origin['name']} version {origin['version']}" if origin else folder.resolve().name
        if layout != "latentry" and (out / WEIGHTS).exists():
            raise UserError(f"{out} already holds a model. Give the export a folder of its own.")
        if (folder / WEIGHTS).resolve() in {(out / name).resolve() for name in (WEIGHTS, *own)}:
            raise UserError(f"{out} holds the model that is being pulled. Give another folder.")
        with fileio.new_files(out, earlier) as draft:
            if layout == "diffusers":
                from latentry.diffusion.denoiser import load_any
                from latentry.export.diffusers import write_diffusers

                write_diffusers(load_any(folder, trust), draft, title)
            elif layout == "onnx":
                from latentry.diffusion.denoiser import load_any
                from latentry.export.onnx import write_onnx

                difference = write_onnx(load_any(folder, trust), draft, title)
            else:
                copy_model(folder, draft)
            _add_card(draft, title, _card(folder, origin, HERE if layout == "latentry" else None))
            if (out / README).exists() and README not in own:  # the user's own
                (draft / README).replace(draft / SECOND_CARD)
            facts = origin | {"weights_sha256": config["weights_sha256"], "format": layout}
            fileio.write_json(draft / RECEIPT, facts | {"files": fileio.file_digests(draft)})
    say(f"Pulled {title} to {out}{', in place of the model that was pulled there before' if replaces else ''}.")
    if layout == "onnx":
        say(f"On its own samples, onnxruntime's outputs are within {difference:.1g} of torch's.")
    if layout == "diffusers" and config.get("encoder_unchanged") is False:
        say("Its encoder was fine-tuned, so diffusion models trained with the original do not work with it.")


def _card(folder: Path, origin: dict[str, str | int], location: str | None) -> str:
    """Return the model card, whose code loads `location`, or the original model if that is None.

    A folder that has a README needs no card. Any other gets the project's metrics if they are of its weights.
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
    """Write the card to README.md, below what the export has written there."""
    readme = draft / README
    above = f"{readme.read_text(encoding='utf-8')}\n## In latentry" if readme.exists() else f"# {title}"
    if card or not readme.exists():
        readme.write_text(f"{above}\n\n{card.replace(GAP, '')}\n", encoding="utf-8")
