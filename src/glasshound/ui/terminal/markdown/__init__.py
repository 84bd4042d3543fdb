"""Markdown in the terminal."""
