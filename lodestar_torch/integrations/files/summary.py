"""What `Tokenizer.encode_files` says about the file that it wrote."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True, repr=False)
class EncodedFiles:
    """What `Tokenizer.encode_files` wrote. It prints as one sentence.

    Attributes:
        path: The file that holds the ids.
        texts: How many rows the input files had.
        rows: How many rows were written. With `block_size`, each is a block.
        tokens: How many ids were written.
        remainder: With `block_size`, the last ids, which were too few for a block and were not
            written. Otherwise it is None.
    """

    path: Path
    texts: int
    rows: int
    tokens: int
    remainder: list[int] | None = None

    def __repr__(self) -> str:
        start = f"{self.path}: {self.tokens:,} tokens of {self.texts:,} texts in {self.rows:,}"
        if self.remainder is None:
            return f"{start} rows"
        if not self.remainder:
            return f"{start} blocks, with no remainder"
        return f"{start} blocks; a remainder of {len(self.remainder):,} tokens was left out"
