"""Set-up's only way out: a filtering proxy outside the sandbox."""
