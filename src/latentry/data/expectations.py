"""Run the manifest's checks with Great Expectations."""

import os
from collections.abc import Callable

from latentry.data.checks import Check


def expectation_runner() -> Callable[[Check], bool]:
    """Return a function that validates a check as an expectation, and says whether it holds."""
    os.environ["GX_ANALYTICS_ENABLED"] = "false"  # Great Expectations reads it when it is imported
    import great_expectations as gx
    from great_expectations import expectations as gxe
    from great_expectations.data_context.types.base import ProgressBarsConfig

    context = gx.get_context(mode="ephemeral", cloud_mode=False)
    context.variables.progress_bars = ProgressBarsConfig(globally=False)
    asset = context.data_sources.add_pandas("latentry").add_dataframe_asset("manifest")
    batches = asset.add_batch_definition_whole_dataframe("whole")

    def holds(check: Check) -> bool:
        expectation = (
            gxe.ExpectColumnValuesToBeBetween(column="values", min_value=check.minimum, mostly=check.mostly)
            if check.allowed is None
            else gxe.ExpectColumnValuesToBeInSet(column="values", value_set=check.allowed, mostly=check.mostly)
        )
        found = batches.get_batch({"dataframe": check.values.to_frame("values")}).validate(expectation)
        if not found.result:
            raise RuntimeError(f"The check {check.name!r} could not run: {found.exception_info}")
        return bool(found.success)

    return holds
