"""OpenAI's image routes, so that an existing app moves to Limner by changing its base URL and key."""
