"""Find strange images. A served model runs statistics.py and scorer.py, so those need only torch and numpy."""
