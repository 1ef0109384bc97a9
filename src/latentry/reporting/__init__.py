"""Plots, image grids, the report page, and results in the terminal."""
