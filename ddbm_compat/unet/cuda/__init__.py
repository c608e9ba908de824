"""The Triton kernels and CUDA graphs of the fused path."""
