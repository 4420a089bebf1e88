"""The setup page for a first run: create the App, choose a model, and install the App."""
