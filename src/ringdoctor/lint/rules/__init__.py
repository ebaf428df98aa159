"""Judges the facts of a launch file."""
