"""The security rules, the model's review, and where each finding goes."""
