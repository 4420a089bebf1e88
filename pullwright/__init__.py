"""The engine: reviews changes and solves tasks. It knows no GitHub, Redis or web server."""
