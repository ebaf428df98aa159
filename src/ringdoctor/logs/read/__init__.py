"""Reads files, archives and dumps into events."""
