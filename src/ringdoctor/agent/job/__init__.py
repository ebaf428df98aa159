"""Starts, supervises and inspects one node's part of a job."""
