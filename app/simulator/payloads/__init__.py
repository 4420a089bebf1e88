"""The JSON that GitHub shows for each resource, in API replies and in webhooks alike."""
