"""The treated table model."""
