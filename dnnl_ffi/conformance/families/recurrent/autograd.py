"""Reverse-mode differentiation, so that a gradient follows from the forward formula and is not a second formula."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence

import numpy as np

from dnnl_ffi._core.arrays import Array

Index = int | tuple[int | slice, ...]

_order = itertools.count()


class Node:
    """An array, and for each node that it was computed from, how a gradient passes back to that node."""

    __array_ufunc__ = None  # so that NumPy leaves arithmetic with a node to this class

    def __init__(self, value: Array, *sources: tuple[Node, Callable[[Array], Array]]) -> None:
        self.value, self.sources, self.order = value, sources, next(_order)

    def __add__(self, other: Node) -> Node:
        return Node(self.value + other.value, (self, lambda g: g), (other, lambda g: g))

    def __rsub__(self, number: float) -> Node:
        return Node(number - self.value, (self, np.negative))

    def __mul__(self, other: Node) -> Node:
        return Node(self.value * other.value, (self, lambda g: g * other.value), (other, lambda g: g * self.value))

    def __matmul__(self, other: Node) -> Node:
        return Node(self.value @ other.value, (self, lambda g: g @ other.value.T), (other, lambda g: self.value.T @ g))

    def __getitem__(self, index: Index) -> Node:
        def scatter(gradient: Array) -> Array:
            whole = np.zeros(self.value.shape)
            whole[index] = gradient
            return whole

        return Node(self.value[index], (self, scatter))

    def tanh(self) -> Node:
        value = np.tanh(self.value)
        return Node(value, (self, lambda g: g * (1 - value**2)))

    def logistic(self) -> Node:
        value = 1 / (1 + np.exp(-self.value))
        return Node(value, (self, lambda g: g * value * (1 - value)))


def gradients(seeds: Sequence[tuple[Node, Array]], leaves: Sequence[Node]) -> list[Array]:
    """The gradient for each leaf, given some nodes and their gradients."""
    totals: dict[Node, Array] = {}

    def add(node: Node, gradient: Array) -> None:
        gradient = _unbroadcast(gradient, node.value.shape)
        totals[node] = totals[node] + gradient if node in totals else gradient

    for node, gradient in seeds:
        add(node, gradient)
    reached, unvisited = set(totals), list(totals)
    while unvisited:
        fresh = {source for source, _ in unvisited.pop().sources} - reached
        reached |= fresh
        unvisited += fresh
    for node in sorted(reached, key=lambda node: -node.order):  # a node is done before those that it came from
        if node.sources:
            total = totals.pop(node)
            for source, backward in node.sources:
                add(source, backward(total))
    return [totals.get(leaf, np.zeros(leaf.value.shape)) for leaf in leaves]


def _unbroadcast(gradient: Array, shape: tuple[int, ...]) -> Array:
    if gradient.shape == shape:
        return gradient
    gradient = gradient.sum(tuple(range(gradient.ndim - len(shape))))
    return np.asarray(gradient.sum(tuple(axis for axis, size in enumerate(shape) if size == 1), keepdims=True))
