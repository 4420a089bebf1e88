"""The review job: it reviews a pull request, and updates its threads and check. Start with `job.py`."""
