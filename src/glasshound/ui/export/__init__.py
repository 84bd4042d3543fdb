"""Exports as the front ends offer them, and the one that needs the page: HTML."""
