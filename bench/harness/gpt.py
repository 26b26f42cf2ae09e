"""The forward pass of a GPT-2, in NumPy, which spares the benchmarks a deep-learning framework."""

from typing import Any

import numpy as np
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file
from scipy.special import softmax
from tokenizers import Tokenizer

_HEAD_WIDTH = 64


class Gpt:
    def __init__(self, repository: str) -> None:
        self._tensors = load_file(hf_hub_download(repository, "model.safetensors"))
        self._tokenizer = Tokenizer.from_file(
            hf_hub_download(repository, "tokenizer.json")
        ).compile()
        self.embeddings = self._tensors["transformer.wte.weight"]

    def states(self, text: str, most: int) -> Any:
        """What the output layer is given, after each of the first tokens."""
        tokens = self._tokenizer.encode_batch([text])[0].ids[:most]
        stream = self.embeddings[tokens] + self._tensors["transformer.wpe.weight"][: len(tokens)]
        for layer in range(sum(name.endswith("ln_1.bias") for name in self._tensors)):
            stream += self._attend(self._normalised(stream, f"h.{layer}.ln_1"), f"h.{layer}.attn")
            wide = self._affine(self._normalised(stream, f"h.{layer}.ln_2"), f"h.{layer}.mlp.c_fc")
            gate = 0.5 + 0.5 * np.tanh((2 / np.pi) ** 0.5 * (wide + 0.044715 * wide**3))
            stream += self._affine(wide * gate, f"h.{layer}.mlp.c_proj")
        return self._normalised(stream, "ln_f")

    def _parameters(self, name: str) -> list[Any]:
        return [self._tensors[f"transformer.{name}.{part}"] for part in ("weight", "bias")]

    def _affine(self, values: Any, name: str) -> Any:
        weight, bias = self._parameters(name)
        return values @ weight + bias

    def _normalised(self, values: Any, name: str) -> Any:
        gain, bias = self._parameters(name)
        centred = values - values.mean(axis=1, keepdims=True)
        return centred / np.sqrt(np.mean(centred**2, axis=1, keepdims=True) + 1e-5) * gain + bias

    def _attend(self, values: Any, name: str) -> Any:
        parts = np.split(self._affine(values, f"{name}.c_attn"), 3, axis=1)
        asks, keys, news = (part.reshape(len(values), -1, _HEAD_WIDTH) for part in parts)
        scores = np.einsum("ihd,jhd->hij", asks, keys) / _HEAD_WIDTH**0.5
        weights = softmax(np.where(np.tri(len(values), dtype=bool), scores, -np.inf), axis=2)
        mixed = np.einsum("hij,jhd->ihd", weights, news).reshape(values.shape)
        return self._affine(mixed, f"{name}.c_proj")
