"""Piece ids to rows of tensors."""
