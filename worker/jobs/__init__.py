"""One module a job: fetch the facts, call the engine, publish."""
