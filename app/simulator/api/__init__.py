"""The REST and GraphQL APIs. `gateway` applies the rules for every request, and dispatches to a route."""
