"""A user's own objects for training. The released files hold pickles of these, as of ``own``."""

import torch

from fragile_plan import learning


class Linear(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(4, 3)

    def forward(self, observations, legal):
        outputs = self.layer(observations)
        return outputs[:, :2].masked_fill(~legal, -torch.inf).log_softmax(-1), outputs[:, 2]


def perceptron():
    return learning.PolicyValueNetwork(4, 2, (5,), seed=0)


class Noughts(learning.TicTacToe):
    """A built-in game's subclass, whose pickle holds that game's attributes."""


class Rising(learning.LearningProgress):
    def __init__(self):
        super().__init__(2, min_return=0, max_return=9, seed=0)
