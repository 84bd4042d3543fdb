"""The tools that read web pages and Wikipedia."""
