"""Rules on InfiniBand, RoCE, network plugins and GPUDirect."""
