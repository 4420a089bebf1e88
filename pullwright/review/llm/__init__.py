"""The model's passes over a change, and what they share. Imported only when a review has a model."""
