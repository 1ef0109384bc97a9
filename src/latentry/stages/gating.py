"""The gate and selfcheck commands. Each returns its exit status."""

from pathlib import Path

from latentry import project
from latentry.errors import UserError
from latentry.evaluation.gate import flaws, judge, read_metrics


def gate(baseline: Path, candidate: Path, tolerance: float | None, accept: bool) -> int:
    metrics = read_metrics(candidate)
    if accept:
        if found := flaws(metrics["validation"]):
            raise UserError(f"{candidate} cannot be a baseline: {found[0]}.")
        project.write_files({baseline: candidate.read_bytes()})
        print(f"{baseline} now holds {candidate}. Commit it.")
        return 0
    if not baseline.exists():
        raise UserError(f"There is no baseline at {baseline}. Add --accept to this command to make it, and commit it.")
    judgement = judge(read_metrics(baseline), metrics, tolerance)
    print(judgement.markdown)
    return 1 if judgement.faults else 0


def selfcheck() -> int:
    from latentry.evaluation.selfcheck import drifts

    if found := drifts():
        print("**Evaluation has changed**, so no figure can be trusted. On the frozen weights:")
        print("\n".join(f"- {line}" for line in found))
        return 1
    print("The frozen weights score what they were recorded to.")
    return 0
