"""The MCP server, over stdio and over the gateway's HTTP."""
