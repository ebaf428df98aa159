"""Builders and yardsticks for the tests of `bench`."""
