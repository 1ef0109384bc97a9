"""Results in words, for the terminal."""

from typing import Any

from latentry.evaluation.protocol import describe


def plus_minus(figures: dict[str, Any], key: str) -> str:
    error = figures.get(f"{key}_stderr")
    return f"{figures[key]:z,.2f}" + ("" if error is None else f" ± {error:,.2f}")


def findings(metrics: dict[str, Any]) -> list[str]:
    test, verdict = metrics["test"], metrics["verdict"]
    lines = [f"Verdict: {verdict['state']}. {verdict['reason']} {verdict['advice']}".strip()]
    for split in ("validation", "test"):
        figures = metrics[split]
        lines.append(
            f"{split.capitalize() + ':':<12}negative ELBO {figures['neg_elbo']:,.2f} = "
            f"reconstruction {figures['reconstruction']:,.2f} + KL {figures['kl']:,.2f} nats per image"
        )
    looks = f"; PSNR {test['psnr']:.2f} dB, SSIM {test['ssim']:.3f}" if "psnr" in test else ""
    label = "NLL at most" if test.get("nll_is_bound") else "NLL"
    lines.append(f"{'':<12}{label} {plus_minus(test, 'nll')} with K = {test['nll_samples']:,}{looks}")
    if levels := [f"{value:,.2f}" for key, value in test.items() if key.startswith("kl_level_")]:
        lines.append(f"{'':<12}KL by level, from the top: {', '.join(levels)}")
    if "codebook_use" in test:
        lines.append(f"{'':<12}{test['codebook_use']:.0%} of codes used, perplexity {test['codebook_perplexity']:,.1f}")
    lines.append(f"{'Protocol:':<12}{describe(metrics['protocol'])}")
    budget = metrics["selection"]["kl_budget"]
    if budget is not None and metrics["validation"]["kl"] > budget:
        lines.append(f"The KL is over its budget of {budget:g}: raise objective.beta or selection.kl_budget.")
    return lines
