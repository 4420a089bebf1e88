"""The review job: it reviews a pull request's head, and updates its threads, verdict and check.

Start with `job.py`.
"""
