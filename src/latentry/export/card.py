"""Write a model card in Markdown: a version's description in MLflow, and its README when it is pulled."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import PurePath
from typing import Any

from latentry.config.schema import Model
from latentry.evaluation.comparisons import comparisons
from latentry.evaluation.protocol import describe
from latentry.evaluation.selection import Rule
from latentry.metrics import description
from latentry.reporting.comparison import (
    SAMPLE_SETS,
    copying_sentence,
    leads_with_reconstructions,
    reconstruction_metrics,
    reference_table,
    shown_metrics,
    with_error,
)

LONGEST = 5000  # MLflow's column for a description
GAP = "&emsp;"  # MLflow's tables have no padding
MOST_ANCESTORS = 3
MOST_CLASSES = 20
COMPONENTS = ("network", "posterior", "prior", "likelihood")


@dataclass(frozen=True)
class Facts:
    """What a card can say of a model. All but its location and config may be unknown."""

    location: str  # as `latentry.load` takes it
    config: Mapping[str, Any]
    metrics: Mapping[str, Any] = field(default_factory=dict)  # metrics.json
    params: Mapping[str, str] = field(default_factory=dict)  # of the run that trained it
    tags: Mapping[str, str] = field(default_factory=dict)  # of that run and of the version
    training_images: int | None = None


def model_card(facts: Facts) -> str:
    """Return the card, whose first paragraph is a summary that can stand alone."""
    summary, sections = _vae(facts) if facts.config["kind"] == "vae" else _denoiser(facts)
    parts = [summary, *(f"### {title}\n\n{text}" for title, text in sections.items() if text)]
    while len(card := "\n\n".join(parts)) > LONGEST and len(parts) > 1:
        parts.remove(max(parts[1:], key=len))
    return card[:LONGEST]


def _vae(facts: Facts) -> tuple[str, dict[str, str]]:
    config, metrics = facts.config, facts.metrics
    summary = f"A variational autoencoder of {_images(facts)}."
    if metrics:
        summary = f"{_headline(metrics)}; verdict: {metrics['verdict']['state']}. {summary}"
    saved = Model().model_dump() | config["model"]  # format 1 lacks some
    model = {key: facts.params.get(f"model.{key}", saved[key]) for key in COMPONENTS}
    trust = any(":" in name for name in model.values())
    arguments = _string(facts.location) + (", trust=True" if trust else "")
    components = ", ".join(f"{key} {_code(name)}" for key, name in model.items())
    # The default prior samples each position of a map on its own, where a learned one can tie them together.
    scrambled = len(config["latent_shape"]) == 3 and model["prior"] == Model().prior and not config.get("patchwise")
    given = f", labels={_example_label(config)}" if "classes" in config else ""
    drawing = (
        f"images = vae.sample(16, seed=0{given})  # floats in [0, 1], {(16, *config['shape'])}\n"
        f"latents = vae.encode(images{given}).centre  # {(16, *config['latent_shape'])}"
    )
    return summary, {
        "Verdict": _verdict(metrics["verdict"]) if metrics else "",
        "Yours, or theirs?": _bullets(
            *(
                f"**{one['choice'].capitalize()}.** {_text(one['reason'])}"
                for one in metrics.get("recommendations", {}).values()
            )
        ),
        "Load it": (
            f"```python\nimport latentry\n\nvae = latentry.load({arguments})\n"
            + ('scores = latentry.score(vae, "folder/of/images", maps=True)' if config.get("patchwise") else drawing)
            + "\n```"
        ),
        "Classes": _classes(config),
        "Metrics": _metrics(metrics) if metrics else "No evaluation is on record. `latentry.evaluate` gives one.",
        "Beside baselines, on validation images": _baselines(metrics) if metrics else "",
        "Data and protocol": _data(facts),
        "Limits": _bullets(
            "It knows only images like its training images, and its samples can resemble those.",
            "Nats compare only under the same protocol, on the same images. The negative ELBO bounds the NLL above.",
            config.get("protocol", {}).get("measure") == "density"
            and "Its likelihood is a density, so its bits per dimension are not a code length.",
            scrambled
            and "Samples of its prior are scrambled. For good ones, sample a denoiser that was trained on its latents.",
            config["pixels"] != "levels" and "It was trained on binary pixels, and outputs their probabilities.",
            trust and "Loading it runs the code of its own components. Read that first: it is in `code/` once pulled.",
        ),
        "Lineage": _bullets(f"Components: {components}.", *_lineage(facts)),
    }


def _headline(metrics: Mapping[str, Any]) -> str:
    """Give the validation metrics that matter most: an autoencoder's reconstructions, or else the nats and the rule."""
    rule, held = Rule(**metrics["selection"]), metrics["validation"]
    if leads_with_reconstructions(metrics):
        shown = [(one, held[key]) for key, one in reconstruction_metrics(metrics).items() if key in held]
        listed = (f"{_text(one.in_sentence)} {one.show(value)} {_text(one.unit)}".strip() for one, value in shown)
        return f"Validation {', '.join(listed)}"
    score = f"Validation negative ELBO {held['neg_elbo']:,.2f} nats per image"
    if rule.metric == "neg_elbo":
        return score
    selecting = description.describe(metrics, rule.metric)
    return f"{score}, {_text(selecting.in_sentence)} {selecting.show(held[rule.metric])}"


def _denoiser(facts: Facts) -> tuple[str, dict[str, str]]:
    metrics, parent = facts.metrics, _code(facts.tags.get("autoencoder", facts.config["autoencoder"][:12]))
    summary = f"A latent diffusion model of {_images(facts)}, with a copy of its autoencoder, {parent}."
    distances = [
        (f"KID of {SAMPLE_SETS[name]}", with_error(one, "kid")) for name, one in metrics.get("dinov2", {}).items()
    ]
    scored = ""
    if metrics:
        summary = f"Least validation loss {metrics['validation_loss']:.4f}. {summary}"
        scored = _table(
            ("Lower is better", "Value"),
            ("Least validation loss in training", f"{metrics['validation_loss']:.4f}"),
            *distances,
        )
    if distances:
        summary = f"KID of samples {with_error(metrics['dinov2']['diffusion'], 'kid')}. {summary}"
        scored += f"\n\nKID is in DINOv2's features, against {metrics['protocol']['images']:,} test images."
    if "nearest_ratio" in metrics:
        scored += f"\n\n{copying_sentence(metrics)}"
    return summary, {
        "Load it": f"```sh\nlatentry sample {_string(facts.location)}\n```",
        "Classes": _classes(facts.config),
        "Metrics": scored,
        "Limits": _bullets(
            "It knows only images like its training images, and its samples can resemble those.",
            "Its loss compares only on the same autoencoder and validation images. The distances are not FID.",
        ),
        "Lineage": _bullets(*_lineage(facts)),
    }


def _example_label(config: Mapping[str, Any]) -> int:
    return next(place for place, count in enumerate(config["class_counts"]) if count)


def _classes(config: Mapping[str, Any]) -> str:
    if not (names := config.get("classes")):
        return ""
    more = f" and {len(names) - MOST_CLASSES:,} more" if len(names) > MOST_CLASSES else ""
    listed = ", ".join(map(_code, names[:MOST_CLASSES]))
    return f"It is conditional, and `latentry sample --class NAME` asks for one. In label order: {listed}{more}."


def _images(facts: Facts) -> str:
    source = PurePath(facts.params.get("data.source", "")).name
    images = f"{' x '.join(map(str, facts.config['shape']))} images"
    return f"{images} from {_code(source)}" if source else images


def _verdict(verdict: Mapping[str, Any]) -> str:
    jobs = _bullets(*(f"**{job.capitalize()}.** {_text(line)}" for job, line in verdict.get("jobs", {}).items()))
    parts = [f"**{verdict['state']}**. {_text(verdict['reason'])}", jobs, _text(verdict["advice"])]
    return "\n\n".join(filter(None, parts))


def _metrics(metrics: Mapping[str, Any]) -> str:
    first = reconstruction_metrics(metrics) if leads_with_reconstructions(metrics) else {}
    rows = [
        (_text(one.heading), one.show_key(metrics["validation"], key), one.show_key(metrics["test"], key))
        for key, one in (first | shown_metrics(metrics)).items()
    ]
    return "Nats are per image. ± is the standard error.\n\n" + _table(("Metric", "Validation", "Test"), *rows)


def _baselines(metrics: Mapping[str, Any]) -> str:
    """Tabulate the baselines that the terminal shows, under the same names."""
    if leads_with_reconstructions(metrics):
        heads, *table = (tuple(map(_text, row)) for row in reference_table(metrics, "validation"))
        return _table(heads, *table)
    rows = [
        (
            _text(one.label[:1].upper() + one.label[1:]),
            _text(one.description.label_with_unit),
            one.show(one.baseline),
            one.show(one.model),
        )
        for one in comparisons(metrics)
        if one.model is not None
    ]
    return _table(("Baseline", "Metric", "Its value", "This model"), *rows) if rows else ""


def _data(facts: Facts) -> str:
    metrics, protocol = facts.metrics, facts.metrics.get("protocol") or facts.config.get("protocol", {})
    splits = [f"Training: {facts.training_images:,} images."] if facts.training_images else []
    for split in ("validation", "test") if metrics else ():
        seen = metrics[split].get("seen_in_training")
        splits.append(
            f"{split.capitalize()}: {metrics[split]['images']:,} images, digest `{protocol[f'{split}_images']}`."
            + (f" **It was trained on {seen:,} of them.**" if seen else "")
        )
    return _bullets(
        *splits,
        protocol and f"Protocol: {describe(protocol)}.",
        metrics and f"Selected by the {_code(str(Rule(**metrics['selection'])))}. The test images selected nothing.",
    )


def _lineage(facts: Facts) -> list[Any]:
    config, commit = facts.config, facts.tags.get("mlflow.source.git.commit")
    ancestors = [
        _code(f"{one['name']}/{one['version']}") if "version" in one else f"the weights `{one['weights_sha256'][:12]}`"
        for one in config.get("lineage", ())
    ]
    if len(ancestors) > MOST_ANCESTORS:
        ancestors[MOST_ANCESTORS:] = [f"{len(ancestors) - MOST_ANCESTORS} more"]
    if pretrained := config.get("model", {}).get("pretrained"):
        ancestors.append(_code(PurePath(pretrained).name if PurePath(pretrained).is_absolute() else pretrained))
    return [
        f"Trained on from {', which came from '.join(ancestors)}." if ancestors else "Trained from scratch.",
        "seed" in facts.params and f"Seed {facts.params['seed']}. Its MLflow run has every param.",
        commit and f"The project's last commit before training: {_code(commit[:12])}.",
        facts.tags.get("params_committed") == "false" and "**Its params were not committed** when it was trained.",
        (user := facts.tags.get("mlflow.user")) and f"Trained by {_code(user)}.",
        (experiment := facts.tags.get("dvc_experiment")) and f"It came from the DVC experiment {_code(experiment)}.",
        f"Weights' SHA-256: `{config['weights_sha256']}`.",
    ]


def _table(heads: tuple[str, ...], *rows: tuple[str, ...]) -> str:
    lines = [f"| {f'{GAP} | '.join(row)} |" for row in (heads, *rows)]
    return "\n".join([lines[0], "|" + " --- |" * len(heads), *lines[1:]])


def _bullets(*lines: Any) -> str:
    return "\n".join(f"- {line}" for line in lines if line)


def _code(text: str) -> str:
    """Set a user's text as code, so that it stays text in Markdown."""
    return "`" + re.sub(r"[`|\s]+", " ", text).strip()[:200] + "`"


def _text(text: str) -> str:
    """Escape a sentence that can hold a metric's label."""
    return re.sub(r"([<\[\]|*\\])", r"\\\1", " ".join(text.split()))


def _string(text: str) -> str:
    return '"' + re.sub(r'[`"$\\\n]', "_", text) + '"'
