"""Anthropic's Messages protocol, without an SDK."""
