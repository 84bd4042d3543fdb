"""MCP servers: their configuration, connections and tools."""
