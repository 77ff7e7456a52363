"""The command line: `python -m lodestar_torch TEXT`, or `--files`, `--check` or `--compile`."""

import argparse
from typing import Any

from ._jit.compile import store_all
from .check import check
from .tokenizer import Tokenizer

_DEFAULT_MODEL = "google-bert/bert-base-uncased"


def _tokenizer(arguments: argparse.Namespace) -> Tokenizer[Any]:
    return Tokenizer.from_pretrained(arguments.model or _DEFAULT_MODEL, device=arguments.device)


def _add_file_arguments(parser: argparse.ArgumentParser) -> None:
    files = parser.add_argument_group("whole files")
    files.add_argument(
        "--files", nargs="+", metavar="PATH", help="text, JSON Lines, CSV, TSV or Parquet"
    )
    files.add_argument("--output", metavar="PATH", help="a .parquet, .arrow or .npy file")
    files.add_argument("--column", help="the column of texts; by default text")
    files.add_argument("--block-size", type=int, help="join the rows, and cut blocks of this size")
    files.add_argument("--file-format", help="text, jsonl, csv, tsv or parquet, if not as named")
    files.add_argument(
        "--quoted",
        action=argparse.BooleanOptionalAction,
        help="whether quotes in CSV and TSV enclose fields",
    )


def _file_options(arguments: argparse.Namespace) -> dict[str, Any]:
    names = "output", "column", "block_size", "file_format", "quoted"
    return {name: value for name in names if (value := getattr(arguments, name)) is not None}


def _encode_files(arguments: argparse.Namespace) -> None:
    tok, options = _tokenizer(arguments), _file_options(arguments)
    print(
        tok.encode_files(arguments.files, progress=True, max_length=arguments.max_length, **options)
    )


def _show(arguments: argparse.Namespace) -> None:
    tok = _tokenizer(arguments)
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
    _add_file_arguments(parser)
    arguments = parser.parse_args()
    if (arguments.files or _file_options(arguments)) and not (arguments.files and arguments.output):
        parser.error("whole files need both --files and --output")
    if arguments.files and (arguments.texts or arguments.check or arguments.device):
        parser.error("--files takes no TEXT, --check or --device")
    if arguments.compile and arguments != parser.parse_args(["--compile"]):
        parser.error("--compile builds the kernels of every model, so it takes no other argument")
    if arguments.check and (arguments.texts or arguments.model or arguments.max_length is not None):
        parser.error("--check has its own text and vocabulary, so it takes only --device")
    if not (arguments.check or arguments.compile or arguments.files or arguments.texts):
        parser.error("give at least one TEXT, or --files, --check or --compile")
    try:
        if arguments.check:
            parser.exit(0 if check(arguments.device) else 1)
        if arguments.compile:
            print(f"All {store_all()} kernels are compiled and stored.")
        elif arguments.files:
            _encode_files(arguments)
        else:
            _show(arguments)
    except (OSError, ValueError, RuntimeError, ImportError) as error:
        parser.exit(1, f"error: {error}\n")


if __name__ == "__main__":
    main()
