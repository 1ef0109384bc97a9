"""A protocol is all that must be equal for two metrics in nats to be compared."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

Protocol = dict[str, Any]
OF_THE_DATA = ("validation_images", "test_images", "validation_labels")  # its other keys are the model's
TREATMENTS = {
    "dynamic": "binarised once by a fixed sample from the grey levels (afresh each time in training)",
    "threshold": "binarised at a threshold of 0.5",
    "levels": "at their 256 levels",
}


def make_protocol(
    pixels: str, measure: str, shape: Sequence[int], fingerprints: Mapping[str, str], labels: str = ""
) -> Protocol:
    """Build a protocol. `measure` is `mass` or `density`, and `fingerprints` are those of the splits' images.

    `labels` is the fingerprint of the validation labels, if the model is given them.
    """
    held_out = {f"{split}_images": fingerprints[split] for split in ("validation", "test")}
    given = {"conditional": True, "validation_labels": labels} if labels else {}
    return {"pixels": pixels, "measure": measure, "shape": list(shape), **given, **held_out}


def mismatch(one: Protocol, other: Protocol, ignore: Sequence[str] = ()) -> str:
    """Say in words what differs between two protocols, or nothing if they are comparable."""
    keys = [key for key in one | other if one.get(key) != other.get(key) and key not in ignore]
    return "; ".join(f"{key}: {one.get(key)} against {other.get(key)}" for key in keys)


def describe(protocol: Protocol) -> str:
    shape = " x ".join(map(str, protocol["shape"]))
    given = ", given the label" if protocol.get("conditional") else ""
    if features := protocol["measure"].partition(" of ")[2]:
        return f"{shape} images, whose nats are a density of their {features}"
    return f"{shape} images, pixels {TREATMENTS[protocol['pixels']]}; probability {protocol['measure']}{given}"


def magnitude(metric: float, protocol: Protocol) -> float:
    """Return a metric's size, for relative limits. A log-density's zero is arbitrary, so it gets a nat a value."""
    return float(math.prod(protocol["shape"])) if str(protocol.get("measure")).startswith("density") else abs(metric)


def bits_per_dim(nats: float, protocol: Protocol) -> float:
    """Convert nats per image. A density is moved to the 0..255 scale, where it only approximates a code length."""
    bits = nats / math.prod(protocol["shape"]) / math.log(2)
    return bits + math.log2(255) if protocol["measure"] == "density" else bits
