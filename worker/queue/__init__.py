"""The job queues in Redis, which are built on arq. No other package imports arq."""
