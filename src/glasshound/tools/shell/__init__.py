"""The tools that run shell commands."""
