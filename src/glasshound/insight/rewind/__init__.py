"""Undoing turns, in the conversation and the files."""
