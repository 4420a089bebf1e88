"""The functions that the model can call."""
