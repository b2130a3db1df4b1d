"""Embed sentences with all-MiniLM-L6-v2, and print how alike they are.

pip install '.[examples]'
python examples/sentence_encoder.py [SENTENCE ...] [--precision f32|bf16|int8]
"""

import argparse

import numpy as np
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file
from tokenizers import Tokenizer

import dnnl_ffi as dnnl

MODEL = "sentence-transformers/all-MiniLM-L6-v2"  # 90 MB that are downloaded once
LAYERS, HEADS, EPSILON, MAX_TOKENS = 6, 12, 1e-12, 256  # from the model's configuration
SENTENCES = ["A cat sleeps on the sofa.", "The kitten is napping on the couch.", "Interest rates rose again."]


class SentenceEncoder:
    """Call it on a list of sentences for their embeddings, which are rows of 384 numbers and have the length 1."""

    def __init__(self, precision: str = "f32", library: dnnl.Library | None = None) -> None:
        self.tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json"))
        self.tokenizer.enable_padding()
        self.tokenizer.enable_truncation(MAX_TOKENS)
        self._state, self._library = load_file(hf_hub_download(MODEL, "model.safetensors")), library

        def linear(*names: str, activation: str | None = None) -> dnnl.Linear:
            """Several layers with the same input become one."""
            weight, bias = (
                np.concatenate([self._state.pop(f"{n}.{part}") for n in names]) for part in ("weight", "bias")
            )
            return dnnl.Linear(weight, bias, activation=activation, precision=precision, library=library)

        self._layers = {
            name: (
                linear(*(f"{name}.attention.self.{part}" for part in ("query", "key", "value"))),
                linear(f"{name}.attention.output.dense"),
                linear(f"{name}.intermediate.dense", activation="gelu"),
                linear(f"{name}.output.dense"),
            )
            for name in (f"encoder.layer.{number}" for number in range(LAYERS))
        }

    def __call__(self, sentences: list[str]) -> np.ndarray:
        encodings = self.tokenizer.encode_batch(sentences)
        is_token = np.array([each.attention_mask for each in encodings], bool)  # the rest is padding
        total = self.states(np.array([each.ids for each in encodings]), is_token).sum(1, where=is_token[..., None])
        return total / np.linalg.norm(total, axis=1, keepdims=True)

    def states(self, tokens: np.ndarray, is_token: np.ndarray) -> np.ndarray:
        """The last layer's state of each token, (sentences, tokens, 384)."""
        count, length = tokens.shape
        words, positions, types = (
            self._state[f"embeddings.{k}_embeddings.weight"] for k in ("word", "position", "token_type")
        )
        x = self._add_and_normalize(words[tokens], positions[:length] + types[0], "embeddings")
        mask = None if is_token.all() else is_token[:, None, None, :]
        for name, (project, merge, expand, contract) in self._layers.items():
            query, key, value = project(x).reshape(count, length, 3, HEADS, -1).transpose(2, 0, 3, 1, 4)
            heads = dnnl.scaled_dot_product_attention(query, key, value, mask, library=self._library)
            x = self._add_and_normalize(merge(heads.swapaxes(1, 2).reshape(x.shape)), x, f"{name}.attention.output")
            x = self._add_and_normalize(contract(expand(x)), x, f"{name}.output")
        return x

    def _add_and_normalize(self, x: np.ndarray, addend: np.ndarray, name: str) -> np.ndarray:
        x += addend
        weight, bias = self._state[f"{name}.LayerNorm.weight"], self._state[f"{name}.LayerNorm.bias"]
        return dnnl.layer_norm(x, len(weight), weight, bias, EPSILON, library=self._library)


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description="Print the cosine similarity of each sentence to each other one.")
    parser.add_argument("sentences", nargs="*", default=SENTENCES, metavar="SENTENCE")
    parser.add_argument("--precision", choices=["f32", "bf16", "int8"], default="f32")
    arguments = parser.parse_args(argv)
    try:
        embeddings = SentenceEncoder(arguments.precision)(arguments.sentences)
    except (OSError, dnnl.UnimplementedError) as error:
        raise SystemExit(f"error: {error}") from None
    for sentence, similarities in zip(arguments.sentences, embeddings @ embeddings.T, strict=True):
        print(*(f"{each:5.2f}" for each in similarities), sentence)


if __name__ == "__main__":
    main()
