"""Runs a call: its scratch memory, its chunks of rows, its device and matcher, and its outputs."""
