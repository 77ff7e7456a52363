"""The command line: `python -m lodestar_torch "Hello, world!"`, `--check` or `--compile`."""

import argparse
from typing import Any

from ._jit.compile import store_all
from .check import check
from .tokenizer import Tokenizer

_DEFAULT_MODEL = "google-bert/bert-base-uncased"


def _show(arguments: argparse.Namespace) -> None:
    tok: Tokenizer[Any] = Tokenizer.from_pretrained(
        arguments.model or _DEFAULT_MODEL, device=arguments.device
    )
    batch = tok(arguments.texts, max_length=arguments.max_length, return_token_type_ids=True)
    for row in batch.input_ids.tolist():
        print("pieces:", [tok.id_to_token(i) for i in row])
    for name, tensor in batch.items():
        print(f"{name}: {tensor}")
    print(f"device: {batch.input_ids.device} ({batch.matcher} matcher)")


def main() -> None:
    """Runs the command. It exits with 1 after an error, or if the check finds a wrong id."""
    parser = argparse.ArgumentParser("python -m lodestar_torch", description="Tokenize texts.")
    parser.add_argument("texts", nargs="*", metavar="TEXT", help="each becomes a row")
    parser.add_argument("--model", help=f"a Hub name or a folder; by default {_DEFAULT_MODEL}")
    parser.add_argument("--max-length", type=int, help="cut rows to this many tokens")
    parser.add_argument("--device", help="by default CUDA if there is one, else the CPU")
    parser.add_argument(
        "--check", action="store_true", help="compare and time the matchers on built-in text"
    )
    parser.add_argument(
        "--compile", action="store_true", help="build every CPU kernel now, as in a Dockerfile"
    )
    arguments = parser.parse_args()
    if arguments.compile and arguments != parser.parse_args(["--compile"]):
        parser.error("--compile builds the kernels of every model, so it takes no other argument")
    if arguments.check and (arguments.texts or arguments.model or arguments.max_length is not None):
        parser.error("--check has its own text and vocabulary, so it takes only --device")
    if not (arguments.check or arguments.compile or arguments.texts):
        parser.error("give at least one TEXT, or --check or --compile")
    try:
        if arguments.check:
            parser.exit(0 if check(arguments.device) else 1)
        if arguments.compile:
            print(f"All {store_all()} kernels are compiled and stored.")
        else:
            _show(arguments)
    except (OSError, ValueError, RuntimeError) as error:
        parser.exit(1, f"error: {error}\n")


if __name__ == "__main__":
    main()
