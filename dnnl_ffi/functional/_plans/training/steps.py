"""A block of steps of one AUGRU cell, forward and backward.

A step is h′ = o + z·(h − o), with z = (1 − a)·u. The gates u and r lie side by side in each row, so that one product
serves both. Whatever does not depend on the step before is done for the whole block, outside the loop over time.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from dnnl_ffi._core.arrays import Array, new_array, pointer
from dnnl_ffi.functional._operands import F32
from dnnl_ffi.functional._plans.kernels import Kernels
from dnnl_ffi.functional._plans.training.products import Products, ProductsPlan, is_serial


class Weights(NamedTuple):
    """A cell's weights, or their gradients, as dense matrices: for u and r together, and for the candidate o."""

    layer_gates: Array
    layer_candidate: Array
    iter_gates: Array
    iter_candidate: Array
    bias: Array  # (3, H) or (4, H)


class Tape(NamedTuple):
    """What the forward pass leaves for the backward pass. Each array is dense, and begins with (steps, N)."""

    x: Array
    unattended: Array  # 1 − a
    states: Array  # with one step more, since it begins with the first h
    gates: Array  # u and r
    reset: Array  # what r lets through to the candidate: r·h, or with linear_before_reset r·(Uh + b₄)
    candidate: Array  # o
    kept: Array  # z

    def block(self, start: int, stop: int) -> Tape:
        return Tape(*(array[start : stop + (array is self.states)] for array in self))


class _Steps(ProductsPlan):
    def __init__(self, kernels: Kernels, rows: int, hidden: int, linear_before_reset: bool) -> None:
        super().__init__(kernels)
        self._hidden, self._linear_before_reset = hidden, linear_before_reset
        self._is_loop_serial = is_serial((rows, hidden, 2 * hidden))

    def _run_loop(self, loop: Callable[[], None]) -> None:
        """Setting the thread count once for the loop spares each of its kernels that."""
        if self._is_loop_serial:
            self._kernels.library._threads.call(1, loop)
        else:
            loop()


class ForwardSteps(_Steps):
    """Runs on (*weights, *tape). It reads the tape's x, attention and first state, and fills in the rest."""

    def __init__(
        self, kernels: Kernels, steps: int, rows: int, channels: int, hidden: int, linear_before_reset: bool
    ) -> None:
        super().__init__(kernels, rows, hidden, linear_before_reset)
        self._add("gates from x", (steps * rows, channels, 2 * hidden), bias=True)
        self._add("candidate from x", (steps * rows, channels, hidden), bias=True)
        self._add("gates from h", (rows, hidden, 2 * hidden), adds=True, then="logistic")
        if linear_before_reset:
            self._add("candidate from h", (rows, hidden, hidden), bias=True)
        else:
            self._add("candidate from h", (rows, hidden, hidden), adds=True, then="tanh")

    def _compute(self, products: Products, *arrays: Array) -> None:
        weights, tape, hidden = Weights(*arrays[:5]), Tape(*arrays[5:]), self._hidden
        x, bias = pointer(tape.x), weights.bias
        products["gates from x"](x, pointer(weights.layer_gates), pointer(bias), pointer(tape.gates))
        products["candidate from x"](x, pointer(weights.layer_candidate), pointer(bias[2]), pointer(tape.candidate))
        to_gates, to_candidate = products["gates from h"], products["candidate from h"]
        for_gates, for_candidate, last_bias = map(pointer, (weights.iter_gates, weights.iter_candidate, bias[-1]))
        steps = zip(
            zip(tape.states[:-1], tape.states[1:], tape.reset, tape.candidate, tape.kept, strict=True),
            zip(tape.gates[..., :hidden], tape.gates[..., hidden:], tape.unattended, strict=True),
            _addresses(tape.states[:-1], tape.gates, tape.reset, tape.candidate),
            strict=True,
        )

        def loop() -> None:
            for (h, new, reset, o, z), (u, r, unattended), (h_at, gates_at, reset_at, o_at) in steps:
                to_gates(h_at, for_gates, gates_at)
                if self._linear_before_reset:
                    to_candidate(h_at, for_candidate, last_bias, reset_at)
                    reset *= r
                    o += reset
                    np.tanh(o, o)
                else:
                    np.multiply(r, h, reset)
                    to_candidate(reset_at, for_candidate, o_at)
                np.multiply(u, unattended, z)
                np.subtract(h, o, new)
                new *= z
                new += o

        self._run_loop(loop)


class Gradients(NamedTuple):
    """The gradients that a block reads, and those that it writes."""

    y: Array
    last_state: Array  # from the steps after the block
    first_state: Array
    x: Array
    unattended: Array


class BackwardSteps(_Steps):
    """Runs on (*transposed weights, *tape, *gradients, *the block's share of the weights' gradients)."""

    def __init__(
        self, kernels: Kernels, steps: int, rows: int, channels: int, hidden: int, linear_before_reset: bool
    ) -> None:
        super().__init__(kernels, rows, hidden, linear_before_reset)
        self._ones = pointer(np.ones(steps * rows, F32))
        for part, width in [("candidate", hidden), ("gates", 2 * hidden)]:
            self._add(f"h from {part}", (rows, width, hidden), adds=part == "gates")
            self._add(f"x from {part}", (steps * rows, width, channels), adds=part == "gates")
            self._add(f"layer from {part}", (channels, steps * rows, width), transposed=True)
            self._add(f"iter from {part}", (hidden, steps * rows, width), transposed=True)
            self._add(f"bias from {part}", (1, steps * rows, width))

    def _compute(self, products: Products, *arrays: Array) -> None:
        transposed, tape = Weights(*arrays[:5]), Tape(*arrays[5:12])
        grad, shares = Gradients(*arrays[12:17]), Weights(*arrays[17:])
        gates, candidate, inner = map(pointer, self._through_time(products, transposed, tape, grad))
        x, h = pointer(tape.x), pointer(tape.states)
        products["x from candidate"](candidate, pointer(transposed.layer_candidate), pointer(grad.x))
        products["x from gates"](gates, pointer(transposed.layer_gates), pointer(grad.x))
        products["layer from gates"](x, gates, pointer(shares.layer_gates))
        products["layer from candidate"](x, candidate, pointer(shares.layer_candidate))
        products["iter from gates"](h, gates, pointer(shares.iter_gates))
        products["bias from gates"](self._ones, gates, pointer(shares.bias))
        products["bias from candidate"](self._ones, candidate, pointer(shares.bias[2]))
        if self._linear_before_reset:
            products["iter from candidate"](h, inner, pointer(shares.iter_candidate))
            products["bias from candidate"](self._ones, inner, pointer(shares.bias[3]))
        else:
            products["iter from candidate"](pointer(tape.reset), candidate, pointer(shares.iter_candidate))

    def _through_time(self, products: Products, transposed: Weights, tape: Tape, grad: Gradients) -> tuple[Array, ...]:
        """Write the gradients of attention and of the first state. Return those of the inputs of the gates, of the
        candidate's input, and with linear_before_reset of Uh + b₄."""
        hidden = self._hidden
        u, r = tape.gates[..., :hidden], tape.gates[..., hidden:]
        difference, u_slope, r_slope, of_candidate, of_state = new_array((5, *u.shape), F32)
        of_gates, carried, spare = np.empty_like(tape.gates), grad.first_state, np.empty_like(grad.first_state)

        # The derivatives that the loop multiplies by. `of_candidate` and `r_slope` turn into gradients there.
        np.subtract(1, np.square(tape.candidate, of_candidate), of_candidate)
        of_candidate *= np.subtract(1, tape.kept, u_slope)  # (1 − o²)·(1 − z)
        np.subtract(tape.states[:-1], tape.candidate, difference)
        np.subtract(1, u, u_slope)
        u_slope *= tape.kept
        u_slope *= difference  # (1 − u)·z·(h − o)
        np.subtract(1, r, r_slope)
        r_slope *= tape.reset

        from_gates, from_candidate = products["h from gates"], products["h from candidate"]
        for_gates, for_candidate, carried_at = map(pointer, (transposed.iter_gates, transposed.iter_candidate, carried))
        halves = of_gates[..., :hidden], of_gates[..., hidden:]
        steps = zip(
            zip(*(array[::-1] for array in (grad.y, of_state, of_candidate, *halves)), strict=True),
            zip(*(array[::-1] for array in (u_slope, r_slope, r, tape.kept)), strict=True),
            reversed([*_addresses(of_gates, of_candidate, r_slope)]),
            strict=True,
        )

        def loop() -> None:
            total = carried
            total[...] = grad.last_state
            for (dy, dh, do, du, dr), (to_u, to_r, r, z), (gates_at, do_at, inner_at) in steps:
                np.add(dy, total, dh)
                do *= dh
                np.multiply(dh, to_u, du)
                if self._linear_before_reset:
                    np.multiply(do, to_r, dr)
                    np.multiply(do, r, to_r)
                    from_candidate(inner_at, for_candidate, carried_at)
                else:
                    from_candidate(do_at, for_candidate, carried_at)  # the gradient of r·h
                    np.multiply(total, to_r, dr)
                    total *= r
                total += np.multiply(dh, z, spare)
                from_gates(gates_at, for_gates, carried_at)

        self._run_loop(loop)
        difference *= of_state
        np.einsum("tnh,tnh->tn", difference, u, out=grad.unattended[..., 0])
        return of_gates, of_candidate, r_slope


def _addresses(*sequences: Array) -> Iterator[tuple[Any, ...]]:
    """For each step, its address in each of these dense sequences. The caller keeps them alive."""
    starts = [(pointer(sequence), sequence[0].nbytes) for sequence in sequences]
    return zip(*([start + step * size for step in range(len(sequences[0]))] for start, size in starts), strict=True)
