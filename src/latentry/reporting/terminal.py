"""Training and its results in the terminal."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from latentry.config.schema import PROBE, Params
from latentry.console import progress, say, say_device
from latentry.evaluation.protocol import describe
from latentry.evaluation.selection import IN_NATS, Rule
from latentry.evaluation.standings import Standing, standings
from latentry.reporting.comparison import comparison, shown_metrics, with_error

if TYPE_CHECKING:
    from latentry.training.run import TrainingRun


def show_training(
    run: "TrainingRun", listener: Callable[[dict[str, Any]], object] = dict, at_once: bool = False
) -> None:
    """Take `run` to its end under a progress bar. `listener` hears of each epoch."""
    rule = getattr(run.loops[-1].plan, "rule", Rule())
    if run.done < run.steps:
        say_device(run.loops[0].plan.device_name)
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
    if run.best:
        averaged = ", averaged" if run.best.get("averaged") else ""
        how = ", from one latent per image" if "validation_neg_elbo" in run.best else ""
        kept = _headline(run.best, rule)
        say(f"Kept epoch {run.best['epoch']} of {epoch['epoch']}{averaged}: validation {kept}{how}.")


def say_if_unconditional(params: Params, classes: list[str]) -> None:
    """`classes` are those of the VAE that params gave."""
    if params.model.conditional and not classes:
        say(f"model.network {params.model.network} takes no class, so model.conditional acts only on a denoiser.")


def _headline(epoch: dict[str, Any], rule: Rule) -> str:
    if rule.metric not in IN_NATS and f"validation_{rule.metric}" in epoch:
        return f"{rule.label} {rule.format(epoch[f'validation_{rule.metric}'])}"
    if "validation_neg_elbo" in epoch:
        return f"negative ELBO {epoch['validation_neg_elbo']:.2f}"
    return f"loss {epoch['score']:.4f}"


def plus_minus(values: dict[str, Any], key: str) -> str:
    error = values.get(f"{key}_stderr")
    return f"{values[key]:z,.2f}" + ("" if error is None else f" ± {error:,.2f}")


def findings(metrics: dict[str, Any]) -> list[str]:
    test, verdict = metrics["test"], metrics["verdict"]
    lines = [f"Verdict: {verdict['state']}. {verdict['reason']} {verdict['advice']}".strip()]
    if "references" in metrics and Rule(**metrics["selection"]).of_reconstructions:
        return [*lines, *_reconstructions(metrics)]
    for split in ("validation", "test"):
        values = metrics[split]
        lines.append(
            f"{split.capitalize() + ':':<12}negative ELBO {values['neg_elbo']:,.2f} = "
            f"reconstruction {values['reconstruction']:,.2f} + KL {values['kl']:,.2f} nats per image"
        )
    looks = f"; PSNR {test['psnr']:.2f} dB, SSIM {test['ssim']:.3f}" if "psnr" in test else ""
    label = "NLL at most" if test.get("nll_is_bound") else "NLL"
    lines.append(f"{'':<12}{label} {plus_minus(test, 'nll')} with K = {test['nll_samples']:,}{looks}")
    if levels := [f"{value:,.2f}" for key, value in test.items() if key.startswith("kl_level_")]:
        lines.append(f"{'':<12}KL by level, from the top: {', '.join(levels)}")
    if "codebook_use" in test:
        lines.append(f"{'':<12}{test['codebook_use']:.0%} of codes used, perplexity {test['codebook_perplexity']:,.1f}")
    for name, facts in metrics.get("extra_metrics", {}).items():
        better = "higher" if facts["higher_is_better"] else "lower"
        lines += [f"{'':<12}{name} {test[name]:.4g} ({better} is better)"] if name in test else []
    if PROBE in test:
        lines.append(f"{'':<12}linear probe {test[PROBE]:.1%} correct, on {metrics['probe']['dimensions']} dimensions")
    tested = {one.label: f", test {_versus(one)}" for one in standings(metrics, "test")}
    for number, held in enumerate(standings(metrics)):
        figures = f"validation {_versus(held)}{tested.get(held.label, '')}"
        lines.append(f"{'' if number else 'Baselines:':<12}{held.label}, {held.unit}: {figures}")
    lines.append(f"{'Protocol:':<12}{describe(metrics['protocol'])}")
    return lines


def _versus(standing: Standing) -> str:
    model = "" if standing.model is None else f" (model {standing.show(standing.model)})"
    return standing.show(standing.baseline) + model


def _reconstructions(metrics: dict[str, Any]) -> list[str]:
    lines, table = [], comparison(metrics, "test")
    for split in ("validation", "test"):
        values = metrics[split]
        shown = [f"{label} {with_error(values, key)}" for key, label in shown_metrics(metrics, values).items()]
        lines.append(f"{split.capitalize() + ':':<12}{', '.join(shown)}")
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    for number, (label, *cells) in enumerate(table):
        row = "   ".join([label.ljust(widths[0]), *map(str.rjust, cells, widths[1:])])
        lines.append(f"{'' if number else 'Baselines:':<12}{row}")
    return [*lines, f"{'Protocol:':<12}{describe(metrics['protocol'])}"]
