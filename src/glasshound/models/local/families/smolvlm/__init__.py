"""The SmolVLM family."""
