"""Open-weight models, whose prompts and output are handled here token by token."""
