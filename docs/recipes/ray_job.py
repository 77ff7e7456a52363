"""Adds a column of token ids to Parquet files that have a `text` column, with Ray Data.

python ray_job.py MODEL INPUT_FOLDER OUTPUT_FOLDER
"""

import sys

import pyarrow as pa
import ray

import lodestar_torch as lt


class Tokenize:
    def __init__(self, tok: lt.BertTokenizer) -> None:
        self.tok = tok  # pickled to each actor, so only the driver reads the model's files

    def __call__(self, table: pa.Table) -> pa.Table:
        ids, bounds = self.tok.encode_ragged(table["text"], max_length=128)
        column = pa.LargeListArray.from_arrays(bounds.numpy(), ids.numpy())
        return table.append_column("input_ids", column)


if __name__ == "__main__":
    model, source, output = sys.argv[1:]
    ray.data.read_parquet(source).map_batches(
        Tokenize,
        fn_constructor_args=[lt.BertTokenizer.from_pretrained(model, device="cpu")],
        batch_format="pyarrow",
        batch_size=4096,
    ).write_parquet(output)
