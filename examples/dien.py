"""Train a small DIEN-style model on made-up clicks: once with dnnl-ffi's AUGRU, and once with a loop in PyTorch.

    python examples/dien.py

The model is that of "Deep Interest Evolution Network for Click-Through Rate Prediction" (Zhou et al., 2019), without
its auxiliary loss. A GRU reads a user's history, attention compares each step with the item on offer, and an AUGRU
follows the steps that matter. Both runs start from the same weights and see the same batches.
"""

from __future__ import annotations

import argparse
import statistics

import torch
from torch import Tensor, nn

from dnnl_ffi import torch as dnnl_torch

ITEMS, CATEGORIES, LONGEST, SIZE, BATCH = 64, 8, 20, 24, 128


def clicks(generator: torch.Generator) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Histories (T, N), their lengths, the items on offer, and whether each was clicked.

    A user browses two categories, and clicks on an offer if the history has an item of its category.
    """

    def draw(limit: int, *shape: int) -> Tensor:
        return torch.randint(limit, shape, generator=generator)

    def items_of(categories: Tensor) -> Tensor:
        return categories + CATEGORIES * draw(ITEMS // CATEGORIES, *categories.shape)

    browsed = draw(CATEGORIES, 2, BATCH).gather(0, draw(2, LONGEST, BATCH))
    offered, lengths = draw(CATEGORIES, BATCH), 1 + draw(LONGEST, BATCH)
    clicked = ((browsed == offered) & (torch.arange(LONGEST)[:, None] < lengths)).any(0)
    return items_of(browsed), lengths, items_of(offered), clicked.float()


class Dien(nn.Module):
    def __init__(self, augru: type[dnnl_torch.AUGRU]) -> None:
        super().__init__()
        self.embed, self.extract, self.compare = nn.Embedding(ITEMS, SIZE), nn.GRU(SIZE, SIZE), nn.Linear(SIZE, SIZE)
        self.evolve = augru(SIZE, SIZE)
        self.decide = nn.Sequential(nn.Linear(3 * SIZE, SIZE), nn.ReLU(), nn.Linear(SIZE, 1))

    def forward(self, history: Tensor, lengths: Tensor, offer: Tensor) -> Tensor:
        interests, offer = self.extract(self.embed(history))[0], self.embed(offer)
        scores = (interests * self.compare(offer)).sum(2)
        attention = scores.masked_fill(torch.arange(len(history))[:, None] >= lengths, -torch.inf).softmax(0)
        _, h = self.evolve(interests, attention, lengths=lengths)
        return self.decide(torch.cat([h[0, 0], offer, h[0, 0] * offer], 1))[:, 0]


def augru_loop(x: Tensor, attention: Tensor, layer: Tensor, iter: Tensor, bias: Tensor) -> tuple[Tensor, Tensor]:
    """AUGRU as one would write it for autograd: one product for all of x, fused steps, and no indexing in the loop."""
    steps, rows, _ = x.shape
    hidden = iter.shape[-1]
    of_x = torch.addmm(bias.flatten(), x.flatten(0, 1), layer[0, 0].flatten(1)).view(steps, rows, -1)
    for_gates, for_candidate = (part.contiguous() for part in iter[0, 0].flatten(1).split(2 * hidden, 1))
    h, states = x.new_zeros(rows, hidden), []
    for gates, candidate, kept in zip(*of_x.split(2 * hidden, 2), 1 - attention[..., None], strict=True):
        update, reset = torch.addmm(gates, h, for_gates).sigmoid_().chunk(2, 1)
        h = torch.lerp(torch.addmm(candidate, reset * h, for_candidate).tanh_(), h, update * kept)
        states.append(h)
    return torch.stack(states), h[None, None]


class LoopAUGRU(dnnl_torch.AUGRU):
    def forward(self, x: Tensor, attention: Tensor, *, lengths: Tensor) -> tuple[Tensor, Tensor]:
        y, _ = augru_loop(x, attention, self.layer, self.iter, self.bias)
        return y, y[lengths - 1, torch.arange(len(lengths))][None, None]


def train(augru: type[dnnl_torch.AUGRU], steps: int) -> list[float]:
    """The loss of each step. Every batch is new, so this is also the loss on unseen users."""
    torch.manual_seed(0)
    model, generator, losses = Dien(augru), torch.Generator().manual_seed(0), []
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    for _ in range(steps):
        *inputs, clicked = clicks(generator)
        loss = nn.functional.binary_cross_entropy_with_logits(model(*inputs), clicked)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--steps", type=int, default=300, help="steps of Adam (default: 300)")
    steps = max(parser.parse_args().steps, 1)
    for name, augru in [("dnnl-ffi", dnnl_torch.AUGRU), ("PyTorch loop", LoopAUGRU)]:
        losses = train(augru, steps)
        print(f"{name:12}  loss {losses[0]:.4f} at first, {statistics.mean(losses[-20:]):.4f} over the last 20 steps")


if __name__ == "__main__":
    main()
