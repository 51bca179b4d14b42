"""Networks with fixed parameters, as functions of NumPy arrays.

A swarm calls its network thousands of times a second on small batches. The built-in one is
therefore evaluated in NumPy and Numba, which also spares Ray's actors the import of PyTorch.
"""

import copy
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from fragile_plan.errors import InvalidValueError
from fragile_plan.kernels.jit import Flags, Floats, kernel
from fragile_plan.learning.stateful import Commit, Stateful, assign

Params = dict[str, np.ndarray]
Frozen = Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]
"""From observations and legal masks to a policy (see ``DecisionRecord``) and values, (n,)."""

LOG_STD_LIMITS = (-5.0, 1.0)
# Round n has the weight 8 / n, so the average is mostly of the last eighth of the rounds.
_RECENCY = 8


def frozen_params(source: Any) -> Any:
    """Return a copy of a network's parameters as arrays, or a deep copy of anything else."""
    if hasattr(source, "state_dict"):
        source = source.state_dict()
    if hasattr(source, "materialize"):
        raise InvalidValueError(
            "The network has a lazy layer with no size yet: call it once first."
        )
    if hasattr(source, "detach"):
        return source.detach().cpu().numpy().copy()
    if isinstance(source, Mapping):
        return {name: frozen_params(value) for name, value in source.items()}
    return copy.deepcopy(source)


class FrozenPerceptron:
    """``PolicyValueNetwork`` with the given parameters."""

    def __init__(self, params: Params, *, continuous: bool, bounded_value: bool) -> None:
        self._continuous, self._bounded_value = continuous, bounded_value
        self._input = (params["input_mean"], 1 / params["input_scale"])
        self._value = (float(params["value_mean"]), float(params["value_scale"]))
        self._layers = [
            (np.ascontiguousarray(params[f"weights.{i}"].T), params[f"biases.{i}"])
            for i in range(sum(name.startswith("weights.") for name in params))
        ]

    def __call__(self, observations: np.ndarray, legal: Flags) -> tuple[Floats, Floats]:
        n = len(observations)
        hidden = _standardised(np.ascontiguousarray(observations).reshape(n, -1), *self._input)
        for weights, biases in self._layers[:-1]:
            hidden = hidden @ weights
            _rectify(hidden, biases)
        outputs = hidden @ self._layers[-1][0]
        outputs += self._layers[-1][1]
        values = outputs[:, -1].astype(np.float64)
        mean, scale = self._value
        values = np.tanh(values) if self._bounded_value else mean + scale * values
        if not self._continuous:
            return _masked_softmax(outputs, legal), values
        policy = outputs[:, :-1].reshape(n, 2, -1).copy()
        policy[:, 1] = np.exp(policy[:, 1].clip(*LOG_STD_LIMITS))
        return policy, values


@kernel
def _standardised(inputs: np.ndarray, means: np.ndarray, factors: np.ndarray) -> np.ndarray:
    if inputs.shape[1] != len(means):
        raise ValueError("The observations are not of the size that the network was built for.")
    outputs = np.empty(inputs.shape, np.float32)
    for i in range(len(inputs)):
        for j in range(len(means)):
            outputs[i, j] = (np.float32(inputs[i, j]) - means[j]) * factors[j]
    return outputs


@kernel
def _rectify(hidden: np.ndarray, biases: np.ndarray) -> None:
    for i in range(len(hidden)):
        row = hidden[i]
        for j in range(len(row)):
            total = row[j] + biases[j]
            row[j] = total if total > 0 else np.float32(0)


@kernel
def _masked_softmax(outputs: np.ndarray, legal: np.ndarray) -> np.ndarray:
    """Return probabilities from all but the last column; zeros where no action is legal."""
    n, n_actions = len(outputs), outputs.shape[1] - 1
    if legal.shape != (n, n_actions):
        raise ValueError("The legal masks do not have one entry for each of the network's actions.")
    probs = np.zeros((n, n_actions), np.float32)
    for i in range(n):
        best, total = np.float32(-np.inf), np.float32(0)
        for a in range(n_actions):
            if legal[i, a]:
                best = max(best, outputs[i, a])
        for a in range(n_actions):
            if legal[i, a]:
                probs[i, a] = np.exp(outputs[i, a] - best)
                total += probs[i, a]
        for a in range(n_actions):
            if legal[i, a]:
                probs[i, a] /= total
    return probs


class RunningAverage(Stateful):
    """The polynomial-decay average of Shamir and Zhang (2013), of a network's parameters.

    Once a task is mastered, nothing in the replay says which of two safe actions is the better, and
    the newest policy drifts until it fails again. The average keeps what the rounds agree on.
    """

    _stored = ("_count",)
    _network: Frozen | None = None

    def __init__(self, params: Params, freeze: Callable[[Params], Frozen]) -> None:
        self._freeze, self._params, self._count = freeze, params, 0

    @property
    def network(self) -> Frozen:
        self._network = self._network or self._freeze(self._params)
        return self._network

    def add(self, params: Params) -> None:
        self._count += 1
        averaged = {
            name: np.asarray(old + _RECENCY / self._count * (params[name] - old), old.dtype)
            for name, old in self._params.items()
            if self._count > _RECENCY and _is_averaged(old)
        }
        self._params, self._network = params | averaged, None

    def _export(self) -> dict[str, Any]:
        return {"params": frozen_params(self._params)}

    def _stage(self, state: Mapping[str, Any]) -> Commit:
        params = frozen_params(state["params"])
        if _shapes(params) != _shapes(self._params):
            raise InvalidValueError(
                f"The averaged parameters, {_shapes(params)}, do not fit the network. Pass the "
                "network that was saved."
            )
        return assign(self, _params=params, _network=None)


def _is_averaged(value: Any) -> bool:
    """Counters, and masks of infinities, have no meaningful mean."""
    is_float = isinstance(value, np.ndarray) and value.dtype.kind == "f"
    return is_float and bool(np.isfinite(value).all())


def _shapes(params: Params) -> dict[str, tuple[int, ...]]:
    return {name: np.shape(value) for name, value in params.items()}
