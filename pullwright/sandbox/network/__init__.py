"""Network access for a dependency install, whose only way out is a filtering proxy outside the sandbox."""
