"""Carries findings from one revision of a change to the next, for pull requests and for `review --watch`.

For each new revision, the caller:

1. wraps it in a `HeadSnapshot`, and moves the `ReviewHistory` onto it with `RebasedHistory` (rebase.py);
2. reviews it, passing the tracked findings as prior findings;
3. calls `update_history`, which tells new findings from repeats and marks those that are fixed (update.py).

`review --watch` has no threads to keep, so in step 3 it only calls `start_tracking` and `carry_over`.
The history (state.py) holds hashes instead of code (fingerprints.py). Nothing in this package does I/O.
"""
