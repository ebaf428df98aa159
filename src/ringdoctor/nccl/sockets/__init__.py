"""Which interfaces and addresses NCCL and Gloo take for TCP."""
