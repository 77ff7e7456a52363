"""What the CPU kernels stand on: how they compile, the memory they touch, and their threads."""
