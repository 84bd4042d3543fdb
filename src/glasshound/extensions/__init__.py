"""What users add to Glasshound: agents, plugins, skills, MCP servers and AGENTS.md files."""
