"""Times lodestar_torch beside each installed peer, and checks that their ids agree.

python benchmarks/run.py CORPUS_FOLDER [--tokenizers1 FOLDER] [--write] [TABLE ...]
"""

import multiprocessing
from collections import defaultdict
from multiprocessing.connection import Connection
from statistics import median

import torch
import worker
from libraries import LIBRARIES, ORACLE, OURS
from report import machine, number, parse_arguments, publish, table
from workloads import TABLES, Workload

Speeds = dict[str, tuple[float, float, bool]]  # by library: fresh, repeated, and whether it agrees


def measure(pipes: dict[str, Connection], workload: Workload, trials: int) -> Speeds:
    """The libraries take turns, so that a noisy moment falls on all of them."""
    results = defaultdict(list)
    for trial in range(trials):
        for name, pipe in pipes.items():
            is_slow = LIBRARIES[name].most_bytes < float("inf")
            if trial == 0 or (name in results and not (is_slow and trial >= 3)):
                pipe.send(workload)
                if result := pipe.recv():
                    results[name].append(result)
    judges = [
        name
        for name in ("sentencepiece", ORACLE, "tokenizers 0.23", "nanotoken")
        if name in results
    ]
    expected = results[judges[0]][0][2] if judges else None
    if expected and results[OURS][0][2] != expected:
        raise SystemExit(f"{workload.label}: our ids differ from those of {judges[0]}")
    return {
        name: (
            median(run[0] for run in runs),
            median(run[1] for run in runs),
            runs[0][2] == results[OURS][0][2],
        )
        for name, runs in results.items()
    }


def results_table(results: dict[Workload, Speeds]) -> str:
    names = [name for name in LIBRARIES if any(name in speeds for speeds in results.values())]
    rows = []
    for workload, speeds in results.items():
        cells = {
            name: f"{number(fresh)} / {number(again)}{'' if agrees else ' †'}"
            for name, (fresh, again, agrees) in speeds.items()
        }
        peers = [speed for name, speed in speeds.items() if not name.startswith(OURS)]
        lead = " / ".join(
            f"{number(speeds[OURS][i] / max(peer[i] for peer in peers))}x" for i in (0, 1) if peers
        )
        rows.append([workload.label, *(cells.get(name, "") for name in names), f"**{lead}**"])
    return table(["Texts × rows", *names, "Over the best peer"], rows)


def main() -> None:
    arguments = parse_arguments(
        __doc__,
        TABLES,
        tokenizers1={"help": "where `pip install --target` put tokenizers 1.0"},
        trials={"type": int, "default": 5},
    )

    context, pipes, versions, connections = multiprocessing.get_context("spawn"), {}, {}, []
    try:
        for name in LIBRARIES:
            ours, theirs = context.Pipe()
            path = arguments.tokenizers1 if name == "tokenizers 1.0" else None
            context.Process(
                target=worker.serve, args=(name, arguments.corpus, path, theirs)
            ).start()
            theirs.close()
            connections.append(ours)
        for (name, kind), ours in zip(LIBRARIES.items(), connections, strict=True):
            if version := ours.recv():
                pipes[name], versions[f"{kind.package} {version}"] = ours, None
        setup = f"{machine()}. {', '.join(versions)}."
        publish("machine", setup, arguments.write and arguments.tables != ["cuda"])
        for name in arguments.tables or TABLES:
            if name != "cuda" or torch.cuda.is_available():
                text = results_table(
                    {
                        workload: measure(pipes, workload, arguments.trials)
                        for workload in TABLES[name]
                    }
                )
                publish(
                    name, f"{text}\n\n{machine(True)}." if name == "cuda" else text, arguments.write
                )
    finally:
        for connection in connections:
            connection.close()


if __name__ == "__main__":
    main()
