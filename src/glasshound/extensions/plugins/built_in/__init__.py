"""Built-in plugins. They register through the public hooks, but also import internals. `_*.py` are helpers."""
