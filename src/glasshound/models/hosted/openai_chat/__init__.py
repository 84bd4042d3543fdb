"""The Chat Completions protocol, without an SDK."""
