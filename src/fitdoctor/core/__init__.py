"""Small frozen values that every other package shares."""
