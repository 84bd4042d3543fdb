"""The slash commands. They know a session and a `Frontend`, and nothing of how either is drawn."""
