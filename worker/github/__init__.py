"""The GitHub client, and the wording of all that is posted."""
