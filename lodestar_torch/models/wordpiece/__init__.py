"""WordPiece: greedy longest match of each word, on the CPU or on CUDA."""
