"""The vLLM backends: the user's server, or one in Docker."""
