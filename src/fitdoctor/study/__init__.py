"""Chooses jobs, runs them, and turns their trials into evidence."""
