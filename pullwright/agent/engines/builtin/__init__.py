"""The built-in engine: a loop in which the model calls tools."""
