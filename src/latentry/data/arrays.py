"""This module has moved to sources/array.py."""

from latentry.data.sources.array import source_from_array

__all__ = ["source_from_array"]
