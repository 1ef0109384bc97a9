"""A model card in Markdown: a version's description in MLflow, and its README when it is pulled."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import PurePath
from typing import Any

from latentry.config.schema import Model
from latentry.evaluation.protocol import describe
from latentry.evaluation.selection import Rule
from latentry.record import show

LONGEST = 5000  # MLflow's column for a description
GAP = "&emsp;"  # MLflow's tables have no padding
MOST_ANCESTORS = 3
METRICS = {
    "neg_elbo": "Negative ELBO (nats per image)",
    "reconstruction": "Reconstruction term (nats)",
    "kl": "KL (nats)",
    "nll": "NLL (nats)",
    "bits_per_dim": "Bits per dimension",
    "psnr": "PSNR (dB, higher is better)",
    "ssim": "SSIM (higher is better)",
    "probe_accuracy": "Linear probe's accuracy",
    "active_units": "Active latent units",
}
BASELINES = {
    "png": "PNG",
    "webp": "Lossless WebP",
    "pca": "PCA",
    "pca_probe": "PCA",
    "independent_pixels": "Independent pixels",
}
MOST_CLASSES = 20
COMPONENTS = ("network", "posterior", "prior", "likelihood")


@dataclass(frozen=True)
class Facts:
    """All but the first two may be unknown."""

    location: str  # as `latentry.load` takes it
    config: Mapping[str, Any]
    metrics: Mapping[str, Any] = field(default_factory=dict)  # metrics.json
    params: Mapping[str, str] = field(default_factory=dict)  # of the run that trained it
    tags: Mapping[str, str] = field(default_factory=dict)  # of that run and of the version
    training_images: int | None = None


def model_card(facts: Facts) -> str:
    """Its first paragraph is a summary that can stand alone."""
    summary, sections = _vae(facts) if facts.config["kind"] == "vae" else _denoiser(facts)
    parts = [summary, *(f"### {title}\n\n{text}" for title, text in sections.items() if text)]
    while len(card := "\n\n".join(parts)) > LONGEST and len(parts) > 1:
        parts.remove(max(parts[1:], key=len))
    return card[:LONGEST]


def _vae(facts: Facts) -> tuple[str, dict[str, str]]:
    config, metrics = facts.config, facts.metrics
    summary = f"A variational autoencoder of {_images(facts)}."
    if metrics:
        rule, held = Rule(**metrics["selection"]), metrics["validation"]
        score = f"Validation negative ELBO {held['neg_elbo']:,.2f} nats per image"
        score += f", {_code(rule.metric)} {held[rule.metric]:.4g}" * (rule.metric != "neg_elbo")
        summary = f"{score}; verdict: {metrics['verdict']['state']}. {summary}"
    saved = Model().model_dump() | config["model"]  # format 1 lacks some
    model = {key: facts.params.get(f"model.{key}", saved[key]) for key in COMPONENTS}
    trust = any(":" in name for name in model.values())
    components = ", ".join(f"{key} {_code(name)}" for key, name in model.items())
    given = f", labels={_example_label(config)}" if "classes" in config else ""
    return summary, {
        "Load it": (
            f"```python\nimport latentry\n\nvae = latentry.load({_string(facts.location)}{', trust=True' * trust})\n"
            f"images = vae.sample(16, seed=0{given})  # floats in [0, 1], {(16, *config['shape'])}\n"
            f"latents = vae.encode(images{given}).centre  # {(16, *config['latent_shape'])}\n```"
        ),
        "Classes": _classes(config),
        "Metrics": _metrics(metrics) if metrics else "No evaluation is on record. `latentry.evaluate` gives one.",
        "Verdict": "**{state}**. {reason} {advice}".format(**metrics["verdict"]).strip() if metrics else "",
        "Data and protocol": _data(facts),
        "Limits": _bullets(
            "It knows only images like its training images, and its samples can resemble those.",
            "Nats compare only under the same protocol, on the same images. The negative ELBO bounds the NLL above.",
            config.get("protocol", {}).get("measure") == "density"
            and "Its likelihood is a density, so its bits per dimension are not a code length.",
            config["pixels"] != "levels" and "It was trained on binary pixels, and outputs their probabilities.",
            trust and "Loading it runs the code of its own components. Read that first: it is in `code/` once pulled.",
        ),
        "Lineage": _bullets(f"Components: {components}.", *_lineage(facts)),
    }


def _denoiser(facts: Facts) -> tuple[str, dict[str, str]]:
    metrics, parent = facts.metrics, _code(facts.tags.get("autoencoder", facts.config["autoencoder"][:12]))
    summary = f"A latent diffusion model of {_images(facts)}, with a copy of its autoencoder, {parent}."
    distances = [(f"KID: {name}", _value(one, "kid")) for name, one in metrics.get("dinov2", {}).items()]
    scored = ""
    if metrics:
        summary = f"Validation loss {metrics['validation_loss']:.4f}. {summary}"
        scored = _table(
            ("Lower is better", "Value"), ("Validation loss", f"{metrics['validation_loss']:.4f}"), *distances
        )
    if distances:
        scored += (
            f"\n\nKID is in DINOv2's features, against {metrics['protocol']['images']:,} test images. "
            "`diffusion` is this model, and the others are its baselines."
        )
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
    more = f" and {len(names) - MOST_CLASSES:,} more" * (len(names) > MOST_CLASSES)
    listed = ", ".join(map(_code, names[:MOST_CLASSES]))
    return f"It is conditional, and `latentry sample --class NAME` asks for one. In label order: {listed}{more}."


def _images(facts: Facts) -> str:
    source = PurePath(facts.params.get("data.source", "")).name
    return f"{' x '.join(map(str, facts.config['shape']))} images" + f" from {_code(source)}" * bool(source)


def _metrics(metrics: Mapping[str, Any]) -> str:
    validation, test, extra = metrics["validation"], metrics["test"], metrics.get("extra_metrics", {})
    labels = {
        name: f"{_code(name)} ({'higher' if one['higher_is_better'] else 'lower'} is better)"
        for name, one in extra.items()
    }
    labels = METRICS | {name: label for name, label in labels.items() if name not in METRICS}
    if "nll_samples" in test:
        labels["nll"] = f"NLL{' at most' * test.get('nll_is_bound', False)} (nats; test K = {test['nll_samples']:,})"
    rows = [(label, _value(validation, key), _value(test, key)) for key, label in labels.items() if key in test]
    text = "A lower negative ELBO, NLL or bit count is better. ± is the standard error over images.\n\n"
    text += _table(("Metric", "Validation", "Test"), *rows)
    beside = [
        (
            BASELINES.get(name, name) + (f" ({own['components']} components)" if "patches" in own else ""),
            labels[key],
            _value(own, key),
            _value(own, f"model_{key}"),
        )
        for name, own in metrics.get("baselines", {}).items()
        for key in labels
        if f"model_{key}" in own
    ]
    if beside:
        text += "\n\n### Beside baselines, on validation images\n\n"
        text += _table(("Baseline", "Metric", "Its value", "This model"), *beside)
    return text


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
    ancestors[MOST_ANCESTORS:] = [f"{len(ancestors) - MOST_ANCESTORS} more"] * (len(ancestors) > MOST_ANCESTORS)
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


def _value(values: Mapping[str, Any], key: str) -> str:
    if (value := values.get(key)) is None or isinstance(value, int):
        return "" if value is None else show(value)
    style, error = ",.2f" if abs(value) >= 10 else "#.3g", values.get(f"{key}_stderr")
    return f"{value:{style}}" + ("" if error is None else f" ± {error:{style if abs(value) >= 10 else '.2g'}}")


def _table(heads: tuple[str, ...], *rows: tuple[str, ...]) -> str:
    lines = [f"| {f'{GAP} | '.join(row)} |" for row in (heads, *rows)]
    return "\n".join([lines[0], "|" + " --- |" * len(heads), *lines[1:]])


def _bullets(*lines: Any) -> str:
    return "\n".join(f"- {line}" for line in lines if line)


def _code(text: str) -> str:
    """A user's text, which must stay text in Markdown."""
    return "`" + re.sub(r"[`|\s]+", " ", text).strip()[:200] + "`"


def _string(text: str) -> str:
    return '"' + re.sub(r'[`"$\\\n]', "_", text) + '"'
