"""The program of docs/guide/documents.md, which quotes it: `python -m bench._guide`.

It needs `apt-get install python3.11-doc`, and downloads the model. The index is kept with the
benchmarks' data.
"""

import re
import textwrap

import numpy as np
from huggingface_hub import hf_hub_download
from onnxruntime import InferenceSession
from tokenizers import Tokenizer

import annidx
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


def compare(index, question, book):
    vector, options = embed(question), {"k": 3, "where": {"book": book}, "group_by": "section"}
    answers = {
        "By meaning": index.search(vector, **options),
        "By keywords": index.search_text(question, **options),
        "Hybrid": index.search_hybrid(vector, question, **options),
    }
    for name, answer in answers.items():
        print(name)
        for payload in answer.payloads:
            print("   ", payload["title"])


QUESTIONS = "what does EISCONN mean", "why is 0.1 + 0.2 not 0.3", "get rid of repeated items"


def main() -> None:
    [folder] = installed("python3.11-doc")
    path = cached("guide.annidx", lambda path: build(folder, path))
    with annidx.open(path) as index:
        print(index)
        for question in QUESTIONS:
            print(f"\n{question}")
            compare(index, question, "faq")


if __name__ == "__main__":
    main()
