"""What the array API standard leaves to each library: random numbers, compiling and transfers.

Torch and JAX are used only once the user has passed one of their arrays.
"""

import contextlib
import functools
import sys
import types
from collections.abc import Callable, Sequence
from typing import Any

import array_api_compat
import numpy as np

from fragile_plan.errors import InvalidValueError


class ArrayKind:
    """A state's array API namespace, device and type. This is NumPy's, and the others' base."""

    _needs_compat = False

    def __init__(self, state: Any) -> None:
        self.xp: Any = array_api_compat.array_namespace(state, use_compat=self._needs_compat)
        self.device, self.dtype, self.size = state.device, state.dtype, state.shape[0]
        # The type of plans and scores: float64 if the state is, and otherwise float32.
        self.real = self.xp.float64 if state.dtype == self.xp.float64 else self.xp.float32

    def put(self, values: Any, dtype: Any = None) -> Any:
        """Return a copy of NumPy ``values`` on the device."""
        return self.xp.asarray(np.array(values), dtype=dtype, device=self.device)

    def copy(self, array: Any) -> Any:
        """Return an array that nobody else can change."""
        return array.copy()

    def read(self, array: Any) -> np.ndarray:
        """Return ``array`` in NumPy, which waits for the device."""
        return np.asarray(array)

    def generator(self, seed: int) -> Any:
        return np.random.default_rng(seed)

    def split(self, rng: Any, n: int) -> Sequence[Any]:
        """Return an ``rng`` for each of ``n`` uses. A generator moves on by itself."""
        return [rng] * n

    def draw(self, seed: int, normal: Any, uniform: Any) -> tuple[Any, Any]:
        """Return normal numbers and uniform ones, of those shapes, made on the device."""
        rng = self.generator(seed)
        return rng.standard_normal(normal, self.real), rng.random(uniform, self.real)

    def untracked(self) -> contextlib.AbstractContextManager[Any]:
        """Return a context in which no gradients are recorded."""
        return contextlib.nullcontext()

    def compiled(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """Compile a function that returns a tuple of arrays."""
        raise InvalidValueError(
            "compile=True needs Torch or JAX arrays, and the state is NumPy's. Leave it out, or "
            "use a CompiledEnvironment."
        )


class _Torch(ArrayKind):
    _needs_compat = True

    def copy(self, array: Any) -> Any:
        return array.clone()

    def read(self, array: Any) -> np.ndarray:
        # NumPy has no bfloat16.
        array = array.float() if array.dtype == self.xp.bfloat16 else array
        return array.detach().cpu().numpy()

    def generator(self, seed: int) -> Any:
        # The meta device, which holds shapes alone, has no generator.
        device = "cpu" if self.device.type == "meta" else self.device
        return self.xp.Generator(device).manual_seed(seed)

    def draw(self, seed: int, normal: Any, uniform: Any) -> tuple[Any, Any]:
        options = {"generator": self.generator(seed), "dtype": self.real, "device": self.device}
        return self.xp.randn(normal, **options), self.xp.rand(uniform, **options)

    def untracked(self) -> contextlib.AbstractContextManager[Any]:
        return self.xp.no_grad()

    def compiled(self, function: Callable[..., Any]) -> Callable[..., Any]:
        import torch

        def call(*arguments: Any) -> Any:
            return function(*arguments)

        # Torch gives up on a code object after a few variants, so each use gets one of its own.
        own = types.FunctionType(call.__code__.replace(), globals(), closure=call.__closure__)
        if self.device.type != "cuda":
            return torch.compile(own, dynamic=False)
        graphed = torch.compile(own, dynamic=False, mode="reduce-overhead")

        def replay(*arguments: Any) -> Any:
            torch.compiler.cudagraph_mark_step_begin()
            # The next replay of a CUDA graph writes over the outputs of the last.
            return tuple(map(torch.clone, graphed(*arguments)))

        return replay


class _Jax(ArrayKind):
    def generator(self, seed: int) -> Any:
        return self._jax.random.key(seed % 2**31)

    def split(self, rng: Any, n: int) -> Sequence[Any]:
        return [None] * n if rng is None else list(self._jax.random.split(rng, n))

    @functools.cached_property
    def draw(self) -> Callable[..., Any]:
        def draw(seed: int, normal: Any, uniform: Any) -> tuple[Any, Any]:
            random, (one, other) = self._jax.random, self.split(self._jax.random.key(seed), 2)
            return random.normal(one, normal, self.real), random.uniform(other, uniform, self.real)

        return self._jax.jit(draw, static_argnums=(1, 2))

    def compiled(self, function: Callable[..., Any]) -> Callable[..., Any]:
        return self._jax.jit(function)

    @property
    def _jax(self) -> Any:
        return sys.modules["jax"]


def kind_of(state: Any) -> ArrayKind:
    if array_api_compat.is_torch_array(state):
        return _Torch(state)
    return _Jax(state) if array_api_compat.is_jax_array(state) else ArrayKind(state)


def is_foreign(value: Any) -> bool:
    return array_api_compat.is_torch_array(value) or array_api_compat.is_jax_array(value)
