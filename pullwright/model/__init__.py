"""The client for any OpenAI-compatible model server. Callers start at `client.Model`."""
