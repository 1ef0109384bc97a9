"""The check stage refuses bad params before any work, and writes each stage's fingerprint for DVC."""

import os

from latentry.config.check import check_params
from latentry.config.file import read_params
from latentry.data.prepared import resolve_pixels
from latentry.errors import UserError
from latentry.evaluation.downloads import download_for_pipeline
from latentry.project import paths
from latentry.project.fingerprints import write_fingerprints
from latentry.project.inputs import as_trained
from latentry.project.upgrade import support_earlier_release
from latentry.tracking.parent import settle_parent


def run() -> None:
    params = read_params(paths.PARAMS)
    try:
        settle_parent(need_files=False)
        check_params(settled := resolve_pixels(as_trained(params), None))
    except UserError as error:
        raise UserError(f"{paths.PARAMS}: {error}") from None
    if os.environ.get("MLFLOW_TRACKING_URI"):
        from latentry.tracking.store_address import address

        address()
    write_fingerprints(params)
    support_earlier_release()
    download_for_pipeline(settled)
