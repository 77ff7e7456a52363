"""Hugging Face's files to one resolved description, and back."""
