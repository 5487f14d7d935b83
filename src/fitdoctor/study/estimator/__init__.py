"""A study of a user's own scikit-learn estimator on a table."""
