"""The periodic tasks that run beside a worker's jobs: redelivery, data retention and cache cleaning."""
