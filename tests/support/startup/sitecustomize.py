"""Starts the watch for unknown message codes in each Python that has this folder on its PYTHONPATH."""

import unknown_codes

unknown_codes.watch()
