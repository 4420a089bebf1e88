"""The text that is posted to GitHub, as pure functions from results to Markdown."""
