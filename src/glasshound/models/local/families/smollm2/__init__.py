"""The SmolLM2 family."""
