"""examples/sentence_encoder.py, against the published ONNX export of the same model on ONNX Runtime."""

import os

import numpy as np
import pytest
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import dnnl_ffi as dnnl
from examples import sentence_encoder

SENTENCES = [*sentence_encoder.SENTENCES, "", "Zwölf Boxkämpfer jagen Viktor über den Deich. " * 4]


@pytest.fixture(scope="module")
def expected(torch):
    """Each sentence on its own, so that padding plays no part."""
    from benchmarks import networks

    try:
        session = networks.onnx_session(hf_hub_download(*networks.ONNX_MINILM))
        tokenizer = Tokenizer.from_file(hf_hub_download(sentence_encoder.MODEL, "tokenizer.json"))
    except OSError as error:
        if os.environ.get("CI") == "true":
            raise
        pytest.skip(f"the model cannot be downloaded: {error}")
    tokenizer.no_padding()
    rows = [np.array([tokenizer.encode(sentence).ids]) for sentence in SENTENCES]
    means = np.array([networks.onnx_minilm(session, row, row >= 0)[0].mean(0) for row in rows])
    return means / np.linalg.norm(means, axis=1, keepdims=True)


@pytest.mark.parametrize(("precision", "cosine"), [("f32", 0.9999), ("bf16", 0.99), ("int8", 0.95)])
def test_the_embeddings_match_the_reference(expected, precision, cosine):
    try:
        encoder = sentence_encoder.SentenceEncoder(precision)
    except dnnl.UnimplementedError as error:
        assert precision != "f32"
        pytest.skip(str(error))
    cosines = (encoder(SENTENCES) * expected).sum(1)
    assert cosines.min() > cosine


def test_the_command_finds_the_cat_and_the_kitten_alike(expected, capsys):
    sentence_encoder.main([])
    itself, kitten, rates = map(float, capsys.readouterr().out.split()[:3])
    assert itself == 1
    assert kitten > 0.5 > 0.2 > rates
