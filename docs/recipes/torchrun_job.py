"""Each rank tokenizes its own share of a text file, through a DataLoader.

torchrun --standalone --nproc-per-node 2 torchrun_job.py MODEL texts.txt OUTPUT_FOLDER
"""

import sys
from pathlib import Path

import torch
import torch.distributed as dist
from torch.utils.data import DataLoader

import lodestar_torch as lt

if __name__ == "__main__":
    model, source, output = sys.argv[1:]
    dist.init_process_group("gloo")
    rank, ranks = dist.get_rank(), dist.get_world_size()

    lines = Path(source).read_text(encoding="utf-8").removesuffix("\n").split("\n")
    samples = [{"text": text, "row": row} for row, text in enumerate(lines)]
    collate = lt.Collator(lt.BertTokenizer.from_pretrained(model), max_length=128)
    # For training, use a DistributedSampler; it repeats a few rows to even out the ranks.
    loader = DataLoader(samples[rank::ranks], batch_size=32, collate_fn=collate, num_workers=1)

    torch.save([dict(batch) for batch in loader], Path(output, f"rank{rank}.pt"))
    dist.destroy_process_group()
