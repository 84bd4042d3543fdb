"""An OpenAI-compatible chat completions server for a local model. It records each request."""
