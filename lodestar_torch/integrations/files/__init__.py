"""`Tokenizer.encode_files`: files are cut into parts, which threads encode and a writer saves."""
