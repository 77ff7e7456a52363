"""Vocabularies, the packed trie, and the files they come from."""
