"""Builders of logs."""
