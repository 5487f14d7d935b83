"""Training logs in, curves out. `read.py` is the outline."""
