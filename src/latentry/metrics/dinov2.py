from latentry.components.dinov2 import Dinov2  # noqa: F401
