"""Define the checks on a manifest. The pipeline runs them with Great Expectations, and `latentry.fit` with pandas."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import pandas as pd

from latentry.config.schema import Checks, Params
from latentry.console import say
from latentry.data.catalogue import CATALOGUE
from latentry.data.fetched import Fetched
from latentry.data.manifest import COPIES, SEEN
from latentry.data.source import NO_CLASS, SPLITS
from latentry.data.statuses import HARMLESS
from latentry.errors import UserError

NAMED_ROWS = 10
DIMMEST = 16  # a set whose brightest level is below this is all but black
FETCH_AGAIN = "Run `dvc repro --force fetch`."


@dataclass(frozen=True)
class Expected:
    """The source and the params promise these things of the images. None promises nothing."""

    shape: tuple[int | None, int | None, int | None]
    rows: int | None
    classes: list[str]
    published: bool = False  # its splits are its authors', whatever they share

    @classmethod
    def of(cls, fetched: Fetched, params: Params) -> "Expected":
        known = CATALOGUE.get(params.data.source)
        channels, *sides = known.shape if known else (None, None, None)
        height, width = params.data.sides or sides
        shape = (params.data.channels or channels, height, width)
        return cls(shape, sum(known.counts) if known else None, fetched.classes, fetched.published)


@dataclass(frozen=True)
class Check:
    """A share `mostly` of `values` must be among `allowed`, or if that is None, be at least `minimum`."""

    name: str
    values: pd.Series
    fix: str
    allowed: list[Any] | None = None
    minimum: float = 0
    mostly: float = 1
    summary: str = ""  # of what was observed. Without one, the values are indexed by the manifest's rows
    stops: bool = True  # False where a failure is only a warning

    def faults(self) -> pd.Index:
        met = self.values >= self.minimum if self.allowed is None else self.values.isin(self.allowed)
        return self.values.index[~met]

    def holds(self) -> bool:
        return self.values.empty or (len(self.values) - len(self.faults())) / len(self.values) >= self.mostly


class CheckResult(NamedTuple):
    name: str
    passed: bool
    stops: bool
    observed: str
    fix: str
    rows: list[int]  # of the manifest: the first few at fault


def require_checks(manifest: pd.DataFrame, fetched: Fetched, params: Params) -> None:
    """Refuse images that the `validate` stage would refuse, and print its warnings."""
    report_failures(run_checks(manifest, Expected.of(fetched, params), params.checks), fetched)


def run_checks(
    manifest: pd.DataFrame, expected: Expected, limits: Checks, holds: Callable[[Check], bool] = Check.holds
) -> list[CheckResult]:
    results = []
    for check in _checks(manifest, expected, limits):
        faults = [] if check.summary else check.faults().tolist()
        observed = check.summary or f"{len(faults):,} of {len(check.values):,} at fault"
        results.append(CheckResult(check.name, holds(check), check.stops, observed, check.fix, faults[:NAMED_ROWS]))
    return results


def report_failures(results: list[CheckResult], fetched: Fetched) -> None:
    """Print the warnings, and raise an error that names each other failure and its first images."""
    failures = []
    for result in results:
        if not result.passed and result.stops:
            rows = "".join(f"\n    row {row}: {path}" for row, path in fetched.paths_of(result.rows).items())
            failures.append(f"\n- {result.name}: {result.observed}. {result.fix}{rows}")
        elif not result.passed:
            say(f'Warning: the check "{result.name}" failed: {result.observed}. {result.fix}')
    if failures:
        raise UserError(f"The images failed these checks:{''.join(failures)}")


def _checks(manifest: pd.DataFrame, expected: Expected, limits: Checks) -> Iterator[Check]:
    used = manifest[manifest["status"] == "ok"]
    yield Check(
        "Files are readable",
        manifest["status"],
        "Fix or remove those files, or raise checks.max_unreadable_share.",
        allowed=["ok", *COPIES, SEEN, *HARMLESS],
        mostly=1 - limits.max_unreadable_share,
    )
    if expected.rows is not None:
        rows = pd.Series([len(manifest)])
        yield Check("The data set is complete", rows, FETCH_AGAIN, [expected.rows], summary=f"{len(manifest):,}")
    yield Check(
        f"There are at least {limits.min_images} images",
        pd.Series([len(used)]),
        "Add images.",
        minimum=limits.min_images,
        summary=f"{len(used):,}",
    )
    if len(used) < limits.min_images:
        return
    sizes = used["split"].value_counts().reindex(SPLITS, fill_value=0)
    yield Check(
        "No split is empty",
        sizes,
        "Add images that are no copies of each other, or sort them into train, val and test folders.",
        minimum=1,
        summary=", ".join(f"{split} {size:,}" for split, size in sizes.items()),
    )
    yield from _pixel_checks(used, expected, limits)
    if expected.classes:
        yield from _label_checks(used, expected, limits)
    if not expected.published:
        splits = used.groupby("digest")["split"].transform("nunique")
        yield Check("No image is in two splits", splits, "Remove the copies.", allowed=[1])


def _pixel_checks(used: pd.DataFrame, expected: Expected, limits: Checks) -> Iterator[Check]:
    columns = ["channels", "height", "width"]
    shape = [size or int(used[column].iloc[0]) for column, size in zip(columns, expected.shape, strict=True)]
    yield Check(f"Images are {' x '.join(map(str, shape))}", (used[columns] == shape).all(axis=1), FETCH_AGAIN, [True])
    yield Check(
        "Pixels run from 0 to 255",
        pd.Series([int(used["brightest"].max())]),
        "These images are all but black. Scale them to 0..255, or save them as floats from 0 to 1.",
        minimum=DIMMEST,
        summary=f"{used['darkest'].min()} to {used['brightest'].max()}",
    )
    yield Check(
        "Images are not blank",
        used["brightest"] - used["darkest"],
        "Remove them, or raise checks.max_blank_share.",
        minimum=1,
        mostly=1 - limits.max_blank_share,
    )


def _label_checks(used: pd.DataFrame, expected: Expected, limits: Checks) -> Iterator[Check]:
    known = used["label"][used["split"] == "train"].isin(expected.classes)  # Great Expectations skips missing values
    yield Check("Each training image has a known label", known, "Give those images a label, or remove them.", [True])
    if limits.max_class_ratio is not None:
        counts = used["label"].value_counts().reindex(expected.classes, fill_value=0).drop(NO_CLASS, errors="ignore")
        yield Check(
            "Classes are balanced",
            counts,
            "A model learns little of a rare class. Add images to it, or set checks.max_class_ratio to null.",
            minimum=counts.max() / limits.max_class_ratio,
            summary=f"from {counts.min():,} ({counts.idxmin()}) to {counts.max():,} ({counts.idxmax()})",
            stops=False,
        )
