"""Samplers, one to a file. base.py has their contract."""
