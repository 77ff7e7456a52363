"""The text stage: read, find added tokens, normalize and split."""
