"""Clients for the Responses, Anthropic and Gemini protocols, through pydantic-ai."""
