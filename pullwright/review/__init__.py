"""Reviews a change with the security rules and a model. pipeline.py shows the steps in order."""
