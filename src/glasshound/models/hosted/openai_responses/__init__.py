"""OpenAI's Responses protocol, without an SDK."""
