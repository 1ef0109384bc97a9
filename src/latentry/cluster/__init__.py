"""Run a private or shared Ray cluster, and one training run on several workers.

A module imports `ray_environment` before Ray itself: that keeps it off the network.
"""
