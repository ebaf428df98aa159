"""Starts the agent from memory, and serves its requests."""
