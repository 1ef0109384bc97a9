"""Describe versions and their registered model in the UI. A description that a user has edited stays."""

import tempfile
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from latentry import fileio
from latentry.errors import UserError
from latentry.export.card import Facts, model_card
from latentry.tracking.logged_models import link
from latentry.tracking.mlflow_environment import MlflowException, ModelVersion
from latentry.tracking.registry import CHAMPION, HIDDEN, Registry

WRITTEN = f"{HIDDEN}description"  # the digest of latentry's own text
OVERVIEW = """\
{champion}

```{language}
{load}
```

Each version's page has its model card: data, protocol, metrics beside baselines, verdict, limits and lineage. \
`register` moves `@champion` only to a version that is better on the same validation images.
"""


def card_of(
    registry: Registry, version: ModelVersion, metrics: Mapping[str, Any] | None = None, location: str | None = None
) -> str:
    """Write a version's card from what the store has: by default its run's metrics and its address in the registry."""
    config, params, tags, count = registry.config(version), {}, {}, None
    with suppress(UserError):
        count = len(registry.trained_on(version))
    with suppress(MlflowException, UserError, OSError), tempfile.TemporaryDirectory() as scratch:
        run = registry.client.get_run(str(version.run_id))  # it may have been deleted, or have lost its files
        params, tags = run.data.params, run.data.tags
        metrics = metrics or fileio.read_json(
            Path(registry.client.download_artifacts(run.info.run_id, "metrics.json", scratch))
        )
    location = location or f"models:/{registry.name}/{version.version}"
    return model_card(Facts(location, config, metrics or {}, params, tags | version.tags, count))


def pulled_card(registry: Registry, version: ModelVersion, location: str | None) -> str:
    """Write the card of a copy that loads from `location`, followed by any description that a user has edited."""
    edited = "" if _is_ours(version) else f"\n\n## Description in the registry\n\n{version.description}"
    return card_of(registry, version, location=location) + edited


def write_cards(registry: Registry, current: ModelVersion, metrics: Mapping[str, Any]) -> None:
    """Describe `current`, and any version that has no description, such as one that the UI registered."""
    for version in registry.versions():
        is_current = version.version == current.version
        if _is_ours(version) if is_current else not version.description and registry.has_files(version):
            card = card_of(registry, version, metrics if is_current else None)
            link(registry.client, version, str(version.run_id))
            if card != version.description:
                registry.client.update_model_version(registry.name, version.version, card)
                registry.client.set_model_version_tag(registry.name, version.version, WRITTEN, fileio.digest(card))
    write_overview(registry)


def write_overview(registry: Registry) -> None:
    """Describe the registered model, saying when that was true, since the UI can move an alias too."""
    model, champion = registry.client.get_registered_model(registry.name), registry.holder(CHAMPION)
    if not _is_ours(model) or not (shown := champion or next(iter(registry.versions()), None)):
        return
    role = "champion" if champion else "newest version, with no champion,"
    summary = (shown.description or "").partition("\n")[0][:1000]
    location = f"models:/{registry.name}" + (f"@{CHAMPION}" if champion else f"/{shown.version}")
    denoiser = "autoencoder" in shown.tags
    trust = ", trust=True" if "trust=True" in (shown.description or "") else ""
    text = OVERVIEW.format(
        champion=f"At latentry's last `register` or `promote`, the {role} was **version {shown.version}**. {summary}",
        language="sh" if denoiser else "python",
        load=f"latentry sample {location}"
        if denoiser
        else f'import latentry\n\nvae = latentry.load("{location}"{trust})',
    )
    if text != model.description:
        registry.client.update_registered_model(registry.name, text)
        registry.client.set_registered_model_tag(registry.name, WRITTEN, fileio.digest(text))


def _is_ours(described: Any) -> bool:
    return not described.description or described.tags.get(WRITTEN) == fileio.digest(described.description)
