"""Hugging Face's normalizer and pre-tokenizer steps, which compose in any order."""
