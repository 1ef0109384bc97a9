"""Show training and its results in the terminal."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from latentry.config.schema import Params
from latentry.console import progress, say, say_device
from latentry.evaluation.comparisons import Comparison, comparisons
from latentry.evaluation.protocol import describe
from latentry.evaluation.selection import IN_NATS, Rule
from latentry.metrics.description import OF_THE_MODEL
from latentry.reporting.comparison import (
    leads_with_reconstructions,
    reconstruction_metrics,
    reference_table,
    shown_metrics,
)

if TYPE_CHECKING:
    from latentry.training.run import TrainingRun

MARGIN = 13  # columns for the name of a line


def show_training(
    run: "TrainingRun", listener: Callable[[dict[str, Any]], object] = dict, at_once: bool = False
) -> None:
    """Take `run` to its end under a progress bar. `listener` hears of each epoch."""
    rule = getattr(run.loops[-1].plan, "rule", Rule())
    if run.done < run.steps:
        say_device(run.resolved["device"])
        if run.loops[0].moved or run.loops[0].device.type == "cuda":
            began = ", as the run began on another device" if run.loops[0].moved else ""
            say("Training takes batches of {batch_size} in {precision}".format_map(run.resolved) + f"{began}.")
    if len(run.loops) > 1:
        say("Training has two phases of equal length: the autoencoder, and then its prior.")
    if run.cut_short:
        say(run.cut_short)
    if 0 < run.done < run.steps:
        say(f"Resuming at step {run.done:,} of {run.steps:,}.")
    with progress("Training", total=run.steps, unit=" steps", at_once=at_once) as bar:
        for epoch in run.epochs(lambda done: bar.update(done - bar.n)):
            bar.set_postfix_str(f"epoch {epoch['epoch']}, validation {_headline(epoch, rule)}", refresh=False)
            listener(epoch)
    if run.skipped:
        say(f"Skipped {run.skipped:,} of {run.steps:,} steps, whose gradients were not finite.")
    if run.diverged:
        say(run.diverged)
    if run.best:
        averaged = ", averaged" if run.best.get("averaged") else ""
        how = ", from one latent per image" if "validation_neg_elbo" in run.best else ""
        if "validation_sample_kid" in run.best:
            how = ", by a quick estimate before the model's own sampler is fitted"
        which = f"epoch {run.best['epoch']} of {epoch['epoch']}"
        if run.loops[0].plan.train.epochs is None:
            which = f"step {round(run.best['progress'] * run.steps):,} of {run.steps:,}"
        kept = _headline(run.best, rule)
        say(f"Kept {which}{averaged}: validation {kept}{how}.")


def say_if_unconditional(params: Params, classes: list[str]) -> None:
    """Say so if model.conditional is set, and the VAE that params gave has no `classes`."""
    if params.model.conditional and not classes:
        say(f"model.network {params.model.network} takes no class, so model.conditional acts only on a denoiser.")


def _headline(epoch: dict[str, Any], rule: Rule) -> str:
    if rule.metric not in IN_NATS and f"validation_{rule.metric}" in epoch:
        return f"{rule.label} {rule.format(epoch[f'validation_{rule.metric}'])}"
    if "validation_neg_elbo" in epoch:
        return f"negative ELBO {epoch['validation_neg_elbo']:.2f}"
    return f"loss {epoch['score']:.4f}"


def findings(metrics: dict[str, Any]) -> list[str]:
    """Return the summary of metrics.json: the verdict, a line for each job, what to do next, and the numbers."""
    verdict = metrics["verdict"]
    sections = {"Verdict": [f"{verdict['state']}. {verdict['reason']}"]}
    sections |= {job.capitalize(): [text] for job, text in verdict.get("jobs", {}).items()}
    if verdict["advice"]:
        sections["Next"] = [verdict["advice"]]
    sections |= _reconstructions(metrics) if leads_with_reconstructions(metrics) else _nats_first(metrics)
    sections["Protocol"] = [describe(metrics["protocol"])]
    return [
        f"{'' if number else f'{name}:':<{MARGIN}}{line}"
        for name, lines in sections.items()
        for number, line in enumerate(lines)
    ]


def _nats_first(metrics: dict[str, Any]) -> dict[str, list[str]]:
    test, sections = metrics["test"], {}
    for split in ("validation", "test"):
        values = metrics[split]
        sections[split.capitalize()] = [
            f"negative ELBO {values['neg_elbo']:,.2f} = "
            f"reconstruction {values['reconstruction']:,.2f} + KL {values['kl']:,.2f} nats per image"
        ]
    lines = sections["Test"]
    if levels := [f"{value:,.2f}" for key, value in test.items() if key.startswith("kl_level_")]:
        lines.append(f"KL by level, from the top: {', '.join(levels)}")
    if "codebook_use" in test:
        lines.append(f"{test['codebook_use']:.0%} of codes used, perplexity {test['codebook_perplexity']:,.1f}")
    for key, one in shown_metrics(metrics).items():
        if key not in OF_THE_MODEL and one.higher_is_better is not None:
            lines.append(f"{one.heading}: {one.show_key(test, key)}")
    tested = {(one.name, one.metric): f", test {_versus(one)}" for one in comparisons(metrics, "test")}
    sections["Baselines"] = [
        f"{one.label}, {one.description.in_sentence}: validation {_versus(one)}{tested.get((one.name, one.metric), '')}"
        for one in comparisons(metrics)
    ]
    return sections


def _versus(comparison: Comparison) -> str:
    model = "" if comparison.model is None else f" (model {comparison.show(comparison.model)})"
    return comparison.show(comparison.baseline) + model


def _reconstructions(metrics: dict[str, Any]) -> dict[str, list[str]]:
    sections, table = {}, reference_table(metrics, "test")
    for split in ("validation", "test"):
        values = metrics[split]
        described = reconstruction_metrics(metrics).items()
        shown = [f"{one.label_with_unit} {one.show_key(values, key)}" for key, one in described if key in values]
        sections[split.capitalize()] = [", ".join(shown)]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    rows = ["   ".join([label.ljust(widths[0]), *map(str.rjust, cells, widths[1:])]) for label, *cells in table]
    chosen = [f"{one['choice'].capitalize()}. {one['reason']}" for one in metrics.get("recommendations", {}).values()]
    return sections | {"Baselines": rows, "Choice": chosen}
