"""Unigram: the pieces with the highest total score, as SentencePiece chooses them."""
