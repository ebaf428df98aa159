"""A software RDMA fabric for lab hosts, on which the unmodified libnccl runs NET/IB. See docs/rdma.md."""
