"""The Gemma 4 family."""
