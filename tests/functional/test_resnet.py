"""examples/resnet18.py, with the published weights."""

import os

import numpy as np
import pytest
from PIL import Image
from safetensors.numpy import save_file

from examples import resnet18


@pytest.fixture(scope="module")
def state():
    try:
        return resnet18.load_weights()
    except OSError as error:
        if os.environ.get("CI") == "true":
            raise
        pytest.skip(f"the weights cannot be downloaded: {error}")


@pytest.fixture(scope="module")
def images():
    photograph = resnet18.load_photograph()
    return np.concatenate([photograph, photograph[..., ::-1, :]])


@pytest.fixture(scope="module")
def expected(torch, state, images):
    from benchmarks.networks import torch_resnet18

    return torch_resnet18({name: torch.tensor(array) for name, array in state.items()}, torch.tensor(images)).numpy()


def test_logits_match_torch(library, state, images, expected):
    network = resnet18.ResNet18(state, library=library)
    logits = [network(image[None])[0] for image in images]
    np.testing.assert_allclose(logits, expected, rtol=0, atol=1e-3)
    kinds = [kernel.split()[0] for kernel in network.kernels.elements()]
    assert kinds.count("convolution") == 20 and kinds.count("reorder") <= 4


def test_a_batch(state, images, expected):
    np.testing.assert_allclose(resnet18.ResNet18(state, batch=2)(images), expected, rtol=0, atol=1e-3)


def test_the_command_sees_what_the_admiral_wears(state, capsys):
    resnet18.main([])
    assert "military uniform" in capsys.readouterr().out


def test_the_command_takes_named_files(state, tmp_path, capsys):
    Image.new("LA", (30, 500)).save(tmp_path / "photograph.png")
    save_file(state | {"fc.bias": np.eye(1000, dtype=np.float16)[123] * 100}, tmp_path / "weights")
    resnet18.main([str(tmp_path / "photograph.png"), "--weights", str(tmp_path / "weights")])
    assert capsys.readouterr().out.startswith("100.0%  class 123\n")


def test_the_command_says_what_is_wrong_with_a_file(tmp_path):
    (tmp_path / "text").write_text("neither an image nor weights")
    save_file({"other": np.zeros(1, np.float32)}, tmp_path / "other")
    for option, name, message in [
        ([], "absent", "No such file"),
        ([], "text", "cannot identify image"),
        (["--weights"], "text", "must be a safetensors file"),
        (["--weights"], "other", "bn1.weight"),
    ]:
        with pytest.raises(SystemExit, match=message):
            resnet18.main([*option, str(tmp_path / name)])
