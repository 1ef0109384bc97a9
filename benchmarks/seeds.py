"""The quickstart's variation over seeds, from which the ELBO's default tolerances come."""

import statistics
from pathlib import Path

from projects import read, run, scratch_project

from latentry.evaluation.gate import TOLERANCES
from latentry.metrics.description import OF_THE_MODEL

if __name__ == "__main__":
    results = []
    with scratch_project():
        template = Path("params.yaml").read_text()
        for seed in range(5):
            Path("params.yaml").write_text(template.replace("seed: 0", f"seed: {seed}"))
            run("dvc", "repro", "evaluate")
            results.append(read("reports/metrics.json")["validation"])
            print(
                f"seed {seed}:",
                *(f"{key} {results[-1][key]:.2f}" for key in TOLERANCES),
                read("models/search/winner.json"),
                flush=True,
            )

    print("\n| Validation | Mean | Standard deviation | Range | Default tolerance |\n|---|--:|--:|--:|--:|")
    for key, share in TOLERANCES.items():
        values = [result[key] for result in results]
        mean, std, width = statistics.mean(values), statistics.stdev(values), max(values) - min(values)
        print(f"| {OF_THE_MODEL[key].label} | {mean:.2f} | {std:.2f} | {width:.2f} | {share:.1%}, {share * mean:.2f} |")
