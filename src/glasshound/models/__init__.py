"""Hosted and local models, and the catalog that opens one by name."""
