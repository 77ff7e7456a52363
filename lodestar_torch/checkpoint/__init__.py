"""Reads Hugging Face's files into one resolved description, and writes them back."""
