"""The catalogue of remedies and the recipes that combine them."""
