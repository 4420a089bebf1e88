"""The command job: it acts on `/agent` commands, and on replies to the App. Start with `job.py`."""
