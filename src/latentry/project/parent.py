"""These have moved to project/inputs.py."""

from latentry.project.inputs import as_trained, lineage_tags, parent_folder, parent_note

__all__ = ["as_trained", "lineage_tags", "parent_folder", "parent_note"]
