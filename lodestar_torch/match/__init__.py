"""Words to piece ids, on the CPU and on CUDA."""
