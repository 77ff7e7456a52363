"""Byte-level BPE: each word's bytes are merged in pairs, as in GPT-2, RoBERTa and ModernBERT."""
