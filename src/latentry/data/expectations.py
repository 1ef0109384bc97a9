"""The Great Expectations suite over the manifest."""

from dataclasses import dataclass, field

from latentry.data import expectations_environment  # noqa: F401

# isort: split
import great_expectations as gx
import pandas as pd
from great_expectations import expectations as gxe
from great_expectations.data_context.types.base import ProgressBarsConfig

from latentry.config.schema import Checks
from latentry.data.manifest import COPIES, SEEN
from latentry.data.source import DIMMEST, NO_CLASS, SPLITS
from latentry.data.statuses import HARMLESS

NAMED_ROWS = 10


@dataclass(frozen=True)
class Expected:
    """What the source and the params promise. None promises nothing."""

    shape: tuple[int | None, int | None, int | None]
    rows: int | None
    classes: list[str]
    published: bool = False  # its splits are its authors', whatever they share


@dataclass(frozen=True)
class Outcome:
    name: str
    passed: bool
    observed: str
    fix: str
    rows: list[int] = field(default_factory=list)  # of the manifest: the first few at fault


def run_suite(manifest: pd.DataFrame, expected: Expected, checks: Checks) -> list[Outcome]:
    suite = _Suite()
    used = manifest[manifest["status"] == "ok"]
    suite.check(
        "Files are readable",
        manifest[["status"]],
        gxe.ExpectColumnValuesToBeInSet(
            column="status", value_set=["ok", *COPIES, SEEN, *HARMLESS], mostly=1 - checks.max_unreadable_share
        ),
        "Fix or remove those files, or raise checks.max_unreadable_share.",
    )
    if expected.rows is not None:
        whole = gxe.ExpectTableRowCountToEqual(value=expected.rows)
        suite.check("The data set is complete", manifest[["status"]], whole, "Run `dvc repro --force fetch`.")
    count = gxe.ExpectTableRowCountToBeBetween(min_value=checks.min_images)
    suite.check(f"There are at least {checks.min_images} images", used[["status"]], count, "Add images.")
    if not suite.outcomes[-1].passed:  # range expectations pass on an empty frame
        return suite.outcomes
    sizes = used["split"].value_counts().reindex(SPLITS, fill_value=0).rename("images").to_frame()
    suite.check(
        "No split is empty",
        sizes,
        gxe.ExpectColumnMinToBeBetween(column="images", min_value=1),
        "Add images that are no copies of each other, or sort them into train, val and test folders.",
        observed=", ".join(f"{split} {size:,}" for split, size in sizes["images"].items()),
    )
    _check_pixels(suite, used, expected, checks)
    if expected.classes:
        _check_labels(suite, used, expected, checks)
    if expected.published:
        return suite.outcomes
    suite.check(
        "No image is in two splits",
        _shared_digests(used),
        gxe.ExpectColumnValuesToBeUnique(column="digest"),
        "Remove the copies.",
        total=len(used),
    )
    return suite.outcomes


def _shared_digests(used: pd.DataFrame) -> pd.DataFrame:
    """One row for each split that a repeated image is in."""
    repeated = used.loc[used["digest"].duplicated(keep=False), ["digest", "split"]]
    return repeated.drop_duplicates()


def _check_pixels(suite: "_Suite", used: pd.DataFrame, expected: Expected, checks: Checks) -> None:
    columns = ["channels", "height", "width"]
    shape = [size or int(used[column].iloc[0]) for column, size in zip(columns, expected.shape, strict=True)]
    suite.check(
        f"Images are {' x '.join(map(str, shape))}",
        (used[columns] == shape).all(axis=1).to_frame("fits"),
        gxe.ExpectColumnValuesToBeInSet(column="fits", value_set=[True]),
        "Run `dvc repro --force fetch`.",
    )
    suite.check(
        "Pixels run from 0 to 255",
        used[["brightest"]],
        gxe.ExpectColumnMaxToBeBetween(column="brightest", min_value=DIMMEST, max_value=255),
        "These images are all but black. Scale them to 0..255, or save them as floats from 0 to 1.",
        observed=f"{used['darkest'].min()} to {used['brightest'].max()}",
    )
    suite.check(
        "Images are not blank",
        used[["darkest", "brightest"]],
        gxe.ExpectColumnPairValuesAToBeGreaterThanB(
            column_A="brightest", column_B="darkest", ignore_row_if="neither", mostly=1 - checks.max_blank_share
        ),
        "Remove them, or raise checks.max_blank_share.",
    )


def _check_labels(suite: "_Suite", used: pd.DataFrame, expected: Expected, checks: Checks) -> None:
    suite.check(
        "Each image has a known label",
        used["label"].isin(expected.classes).to_frame("known"),  # a missing label would pass a check on the column
        gxe.ExpectColumnValuesToBeInSet(column="known", value_set=[True]),
        "Run `dvc repro --force fetch`.",
    )
    if checks.max_class_ratio is not None:
        counts = used["label"].value_counts().reindex(expected.classes, fill_value=0).drop(NO_CLASS, errors="ignore")
        suite.check(
            "Classes are balanced",
            counts.to_frame("images"),
            gxe.ExpectColumnMinToBeBetween(column="images", min_value=counts.max() / checks.max_class_ratio),
            "Add images to the small class, or set checks.max_class_ratio to null. Labels only colour the report.",
            observed=f"from {counts.min():,} ({counts.idxmin()}) to {counts.max():,} ({counts.idxmax()})",
        )


class _Suite:
    def __init__(self) -> None:
        context = gx.get_context(mode="ephemeral", cloud_mode=False)
        context.variables.progress_bars = ProgressBarsConfig(globally=False)
        asset = context.data_sources.add_pandas("latentry").add_dataframe_asset("manifest")
        self.batches = asset.add_batch_definition_whole_dataframe("whole")
        self.outcomes: list[Outcome] = []

    def check(
        self,
        name: str,
        frame: pd.DataFrame,
        expectation: gxe.Expectation,
        fix: str,
        observed: str = "",
        total: int = 0,
    ) -> None:
        batch = self.batches.get_batch({"dataframe": frame})
        found = batch.validate(expectation, result_format={"result_format": "SUMMARY"})
        if not found.result:
            raise RuntimeError(f"The check {name!r} could not run: {found.exception_info}")
        if "unexpected_count" in found.result:
            observed = f"{found.result['unexpected_count']:,} of {total or len(frame):,} at fault"
        rows = [int(row) for row in found.result.get("partial_unexpected_index_list", [])[:NAMED_ROWS]]
        observed = observed or f"{found.result['observed_value']:,}"
        self.outcomes.append(Outcome(name, bool(found.success), observed, fix, rows))
