"""Trains jobs: a job goes in, a trial comes out."""
