"""Describe the prepared splits as MLflow's data sets. A digest is the split's fingerprint, as in a protocol."""

import json
from pathlib import PurePath

from latentry.project.inputs import read_inputs
from latentry.tracking.mlflow_environment import entities

CONTEXTS = {"train": "training", "validation": "validation", "test": "testing"}


def split_inputs() -> dict[str, entities.DatasetInput]:
    """Return each split's data set, for the project in the working directory."""
    params, data = read_inputs()
    source, inputs = json.dumps({"uri": params.data.source}), {}
    for split, context in CONTEXTS.items():
        count, *shape = data.split(split)["images"].shape
        name = f"{PurePath(params.data.source).stem or 'images'}-{split}"
        profile = json.dumps({"num_rows": count, "shape": shape, "classes": len(data.classes)})
        dataset = entities.Dataset(name, data.fingerprints[split], "local", source, profile=profile)
        inputs[split] = entities.DatasetInput(dataset, [entities.InputTag("mlflow.data.context", context)])
    return inputs
