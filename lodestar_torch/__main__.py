"""Shows what texts become: `python -m lodestar_torch "Hello, world!"`."""

import argparse

from .tokenizers.bert import BertTokenizer


def main() -> None:
    parser = argparse.ArgumentParser("python -m lodestar_torch", description="Tokenize texts.")
    parser.add_argument("texts", nargs="+", metavar="TEXT", help="each becomes a row")
    parser.add_argument(
        "--model", default="google-bert/bert-base-uncased", help="a Hub name or a folder"
    )
    parser.add_argument("--max-length", type=int, help="cut rows to this many tokens")
    parser.add_argument("--device", help="by default CUDA if there is one, else the CPU")
    arguments = parser.parse_args()
    try:
        tok = BertTokenizer.from_pretrained(arguments.model, device=arguments.device)
        batch = tok(arguments.texts, max_length=arguments.max_length, return_token_type_ids=True)
    except (OSError, ValueError, RuntimeError) as error:
        parser.exit(1, f"error: {error}\n")
    for row in batch.input_ids.tolist():
        print("pieces:", [tok.id_to_token(i) for i in row])
    for name, tensor in batch.items():
        print(f"{name}: {tensor}")
    print(f"device: {batch.input_ids.device} ({tok.matcher} matcher)")


if __name__ == "__main__":
    main()
