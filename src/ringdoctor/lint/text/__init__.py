"""The text of a launch file, and the place of each character in it."""
