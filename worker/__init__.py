"""Everything between a webhook and a post on GitHub: routing, the queues, storage and the jobs."""
