"""Finds and observes the ranks of a job that anyone started. Nothing here signals or changes a process."""
