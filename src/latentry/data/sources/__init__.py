"""Each file here reads one kind of source. base.py states the contract."""
