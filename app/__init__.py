"""What people and GitHub talk to."""
