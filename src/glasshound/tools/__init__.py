"""The tools that a model can call. registry.py lists them."""
