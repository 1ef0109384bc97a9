"""Image sources, the manifest, splits and batches."""
