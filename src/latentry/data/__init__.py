"""This package reads sources of images, checks them, and gives their splits and batches."""
