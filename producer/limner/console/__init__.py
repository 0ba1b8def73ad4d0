"""The web console: server-rendered pages over the same producer as the API."""
