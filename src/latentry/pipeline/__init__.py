"""One short file for each DVC stage."""
