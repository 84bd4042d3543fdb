"""Where a session's tokens and money went."""
