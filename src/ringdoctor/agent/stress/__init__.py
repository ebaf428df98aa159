"""Puts GPUs under load, and tests what they compute."""
