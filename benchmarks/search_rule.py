"""Does a search by another rule than the ELBO choose a beta that is better by that rule on the test split?"""

from pathlib import Path

from projects import read, scratch_project

from latentry.pipeline import evaluate, fetch, prepare, train, tune, validate

SETTINGS = (
    *("model.network=residual-mlp", "model.width=64", "model.blocks=1", "model.latent_size=16"),
    *("train.epochs=6", "train.batch_size=64", "train.learning_rate=1.8e-2", "objective.schedule=linear"),
    *("selection.rule=ssim", "objective.beta=[1, 0.1, 0.3, 2, 4]", "evaluate.nll_samples=1"),
)

with scratch_project(*SETTINGS):
    for stage in (fetch, validate, prepare):
        stage.run()
    text, rows = Path("params.yaml").read_text(), []
    for trials in ("0", "auto"):
        Path("params.yaml").write_text(text.replace("trials: auto", f"trials: {trials}"))
        for stage in (tune, train, evaluate):
            stage.run()
        test, beta = read("reports/metrics.json")["test"], read("models/training.json")["params"]["objective.beta"]
        rows.append(
            f"| {trials} | {beta:g} | {test['ssim']:.3f} ± {test['ssim_stderr']:.3f} | {test['neg_elbo']:.2f} |"
        )
print("\n| `tune.trials` | Beta | Test SSIM | Test negative ELBO |\n|---|--:|--:|--:|", *rows, sep="\n")
