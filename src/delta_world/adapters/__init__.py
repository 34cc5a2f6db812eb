"""Thin clients of the service, for other trainers and for MCP. Each has an extra of its own name."""
