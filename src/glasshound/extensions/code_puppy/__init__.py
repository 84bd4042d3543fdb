"""Code Puppy compatibility: a shim for its plugins, and an importer for its data."""
