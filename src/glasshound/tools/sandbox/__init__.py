"""Run a program in a bubblewrap or Docker sandbox. Start at run.py."""
