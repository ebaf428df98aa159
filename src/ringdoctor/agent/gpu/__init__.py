"""Reads and drives GPUs through their vendor's libraries."""
