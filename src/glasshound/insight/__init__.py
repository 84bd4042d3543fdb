"""Commands that work on recorded sessions."""
