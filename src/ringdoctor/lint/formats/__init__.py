"""Reads each kind of launch file into facts."""
