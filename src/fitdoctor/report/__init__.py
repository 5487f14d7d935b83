"""The public report and its renderings."""
