"""The bridge to pydantic-ai, for the protocols that have no codec here and for plugins' models."""
