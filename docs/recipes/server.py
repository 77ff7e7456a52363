"""A small server that embeds texts: POST a JSON list of strings, and get a list of vectors.

python server.py MODEL [HOST [PORT]]
"""

import json
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import torch
from transformers import AutoModel

import lodestar_torch as lt

MOST_BYTES, MOST_TEXTS = 1 << 20, 256

name, host, port = sys.argv[1:] + ["127.0.0.1", "8000"][len(sys.argv) - 2 :]
tok = lt.Tokenizer.from_pretrained(name).warm_up()  # Threads can share a tokenizer.
model = AutoModel.from_pretrained(name).to(tok.device).eval()


@torch.inference_mode()
def embed(texts: object) -> list[list[float]]:
    if not (isinstance(texts, list) and 0 < len(texts) <= MOST_TEXTS):
        raise ValueError(f"send a list of 1 to {MOST_TEXTS} texts")
    batch = tok(texts, truncation=True)
    mask = batch.attention_mask.unsqueeze(-1)
    return ((model(**batch).last_hidden_state * mask).sum(1) / mask.sum(1)).tolist()


class Handler(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        try:
            if not 0 <= (size := int(self.headers.get("Content-Length", 0))) <= MOST_BYTES:
                raise ValueError(f"send at most {MOST_BYTES} bytes")
            status, answer = 200, {"vectors": embed(json.loads(self.rfile.read(size)))}
        except (TypeError, ValueError) as error:  # The tokenizer's errors name the bad row.
            status, answer = 400, {"error": str(error)}
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(answer).encode())


with ThreadingHTTPServer((host, int(port)), Handler) as server:
    print(f"Ready on port {server.server_port}", flush=True)
    server.serve_forever()
