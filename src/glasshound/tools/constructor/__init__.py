"""Custom tools: Python that an agent writes, saved for later sessions."""
