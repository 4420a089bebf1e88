"""What the commands do on a user's own clone, with no GitHub."""
