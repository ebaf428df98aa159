"""Rules on the variables that NCCL, PyTorch and Gloo read."""
