"""The real App, run against the simulator."""
