"""The projects of a monorepo: which there are, which a change affects, and where each one is set up."""
