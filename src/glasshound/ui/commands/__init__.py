"""Subcommands of the CLI and slash commands. `registry.py` lists each command and the module that holds it."""
