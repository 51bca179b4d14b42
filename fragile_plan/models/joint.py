"""The model for ``Dict`` and ``Tuple`` actions."""

import numpy as np

from fragile_plan.envs.actions import ActionFormat
from fragile_plan.models.base import KeyedModel
from fragile_plan.states import StateDict, StatesEnv, StatesModel


class JointModel(KeyedModel):
    """Fills flat rows of actions from one model for the whole numbers and one for the rest."""

    def __init__(self, actions: ActionFormat, parts: list[tuple[np.ndarray, KeyedModel]]) -> None:
        self.space, self.arguments, self._actions, self._parts = actions.space, {}, actions, parts

    def get_params_dict(self) -> StateDict:
        fields = {k: v for _, model in self._parts for k, v in model.get_params_dict().items()}
        return fields | {"actions": {"dtype": self._actions.dtype, "size": self._actions.shape}}

    def _draw(self, key: int, env_states: StatesEnv | None, moves: StatesModel) -> None:
        for stream, (axes, model) in enumerate(self._parts):
            own = moves.actions[:, axes].astype(model.get_params_dict()["actions"]["dtype"], "C")
            part = StatesModel._of(moves.n, dict(moves.items()) | {"actions": own})
            model._draw(int(np.random.default_rng([key, stream]).integers(2**63)), env_states, part)
            moves.actions[:, axes] = own
