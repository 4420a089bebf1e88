"""The jobs, each of which fetches its inputs, calls the engine and publishes, and the code that runs them."""
