"""Adds the model's inputs to Parquet files that have a `text` column, with Ray Data.

python ray_job.py MODEL INPUT_FOLDER OUTPUT_FOLDER
"""

import sys

import pyarrow as pa
import ray

import lodestar_torch as lt


class Tokenize:
    """Ray keeps one of these in each actor, so each builds its tokenizer only once."""

    def __init__(self, tok: lt.Tokenizer) -> None:
        self.tok = tok  # It arrives as a pickle, so only the driver reads the model's files.

    def __call__(self, table: pa.Table) -> pa.Table:
        return self.tok.encode_table(table, max_length=128)


if __name__ == "__main__":
    model, source, output = sys.argv[1:]
    ray.data.read_parquet(source).map_batches(
        Tokenize,
        fn_constructor_args=[lt.Tokenizer.from_pretrained(model, device="cpu")],
        batch_format="pyarrow",
        batch_size=4096,
    ).write_parquet(output)
