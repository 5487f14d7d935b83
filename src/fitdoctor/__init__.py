"""Finds out why a model does not generalise, and which remedy fixes it."""
