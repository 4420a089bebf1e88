"""The client for any OpenAI-compatible model server.

Callers use `client.Model`. A call goes on through `negotiation`, which adapts it to the server, then `retry`,
and last `connection`, which sends it.
"""
