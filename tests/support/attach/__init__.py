"""A job that acts out one state after another, and the ways to start and direct it."""
