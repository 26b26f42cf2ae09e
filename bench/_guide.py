"""The program of docs/guide.md, which quotes it: `python -m bench._guide`.

It needs `apt-get install python3.11-doc`, and downloads the model. The index is kept with the
benchmarks' data, and served on loopback only.
"""

import re
import textwrap

import httpx
import numpy as np
from huggingface_hub import hf_hub_download
from onnxruntime import InferenceSession
from tokenizers import Tokenizer

import annidx
from bench._http import server
from bench.harness.data import cached
from bench.harness.sources import installed

MODEL = "Xenova/all-MiniLM-L6-v2"
model = InferenceSession(hf_hub_download(MODEL, "onnx/model.onnx"))
tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json"))
tokenizer.padding = None
encode = tokenizer.compile().encode


def embed(text):
    tokens = np.array([encode(text).ids])
    inputs = {"token_type_ids": np.zeros_like(tokens), "attention_mask": np.ones_like(tokens)}
    return model.run(None, {"input_ids": tokens, **inputs})[0][0].mean(axis=0)


def chunks(folder):
    for book in "faq", "tutorial":
        for file in sorted((folder / book).glob("*.txt")):
            _, *pieces = re.split(r"(.+)\n[-=*]{4,}\n", file.read_text("utf-8"))
            for title, body in zip(pieces[::2], pieces[1::2], strict=True):
                for text in textwrap.wrap(" ".join(body.split()), 450):
                    section = f"{book}/{file.name}#{title}"
                    yield {"book": book, "section": section, "title": title, "text": text}


def build(folder, path):
    rows = list(chunks(folder))
    vectors = [embed(f"{row['title']} {row['text']}") for row in rows]
    text = {"text_fields": ["title", "text"], "language": "english"}
    annidx.build(vectors, payloads=rows, metric="cosine", path=path, **text).close()


def compare(client, question, book):
    vector, text = {"vector": embed(question).tolist()}, {"text": question}
    options = {"k": 3, "where": {"book": book}, "group_by": "section", "fields": ["title"]}
    queries = {"/search": vector, "/search/text": text, "/search/hybrid": vector | text}
    for route, query in queries.items():
        print(route)
        for payload in client.post(route, json=query | options).json()["payloads"]:
            print("   ", payload["title"])


QUESTIONS = "what does EISCONN mean", "why is 0.1 + 0.2 not 0.3", "get rid of repeated items"


def main() -> None:
    [folder] = installed("python3.11-doc")
    path = cached("guide.annidx", lambda path: build(folder, path))
    print(annidx.open(path))
    serve = f"from annidx.server import serve; serve({str(path)!r}, port=port)"
    with (
        server(serve) as port,
        httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=300, trust_env=False) as client,
    ):
        for question in QUESTIONS:
            print(f"\n{question}")
            compare(client, question, "faq")


if __name__ == "__main__":
    main()
