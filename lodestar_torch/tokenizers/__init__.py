"""The public tokenizer classes and their options."""
