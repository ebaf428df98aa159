"""Rules on GPUs and their driver."""
