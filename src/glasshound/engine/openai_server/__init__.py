"""A local model behind OpenAI's chat completions, with each request on record."""
