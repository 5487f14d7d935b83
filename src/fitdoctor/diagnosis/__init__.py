"""Pure functions from recorded numbers to findings."""
