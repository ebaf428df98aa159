"""Rules on how the ranks find their master and each other."""
