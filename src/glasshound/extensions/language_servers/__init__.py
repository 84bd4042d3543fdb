"""A client of the Language Server Protocol, behind the built-in `language_servers` plugin."""
