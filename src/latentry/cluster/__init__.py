"""Ray: a private or shared cluster, and one training run on several workers.

A module imports `ray_environment` before Ray itself: that keeps it off the network.
"""
