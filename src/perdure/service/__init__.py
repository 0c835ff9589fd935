"""The daemon, its HTTP API and its console."""
