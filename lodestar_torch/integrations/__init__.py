"""DataLoader, streaming, notebooks and transformers."""
