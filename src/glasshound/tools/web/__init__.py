"""Looking things up. Only `tools` is imported at start-up."""
