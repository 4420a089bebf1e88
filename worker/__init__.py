"""Everything between the queue and GitHub."""
