"""The REST API: `gateway` holds the rules for every request, and each resource has a module of routes."""
