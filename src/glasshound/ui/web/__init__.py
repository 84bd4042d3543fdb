"""The web UI. It renders events from the journal, and sends commands through the journal."""
