import numpy as np
import pytest

import fragile_plan as fp
from fragile_plan.population.tree import Tree
from tests.tiny_worlds import PRESETS, Rough


def grow(tree, walkers, actions, dts, rewards):
    tree.add_moves(walkers, np.array(actions), np.array(dts), np.array(rewards, float), True)


def path_of(tree, node):
    return list(zip(*(part.tolist() for part in tree.path(node)), strict=True))


def test_pruning_keeps_exactly_the_living_lines():
    rng, tree, walkers = np.random.default_rng(0), Tree(), fp.StatesWalkers(8)
    paths = [[] for _ in range(8)]
    for epoch in range(60):
        actions, dts = 8 * epoch + np.arange(8), rng.integers(3, size=8)
        grow(tree, walkers, actions, dts, np.ones(8))
        paths = [p + [(a, dt)] * bool(dt) for p, a, dt in zip(paths, actions, dts, strict=True)]
        ancestors = rng.integers(8, size=8)
        walkers, paths = walkers.take(ancestors), [paths[i] for i in ancestors]
        if epoch % 7 == 6:
            tree.prune([walkers.id_walkers])
            assert len(tree) == 1 + len({move for path in paths for move in path})
        assert [path_of(tree, node) for node in walkers.id_walkers] == paths
        assert walkers.cum_rewards.tolist() == [len(path) for path in paths]


def test_a_new_root_drops_all_that_does_not_descend_from_it():
    tree, walkers = Tree(), fp.StatesWalkers(2)
    grow(tree, walkers, [10, 20], [1, 1], [0, 0])
    grow(tree, walkers, [11, 21], [1, 2], [0, 0])
    tree.prune([walkers.id_walkers], new_root=2)
    assert walkers.id_walkers.tolist() == [-1, 1]
    assert (len(tree), path_of(tree, 1)) == (2, [(21, 2)])
    with pytest.raises(IndexError, match="node=-1"):
        tree.path(-1)


def test_whole_actions_followed_by_fractions_lose_nothing():
    tree, walkers = Tree(), fp.StatesWalkers(1)
    for action in (2, 0.5, 3):
        grow(tree, walkers, [action], [1], [0])
    assert tree.path(3)[0].tolist() == [2, 0.5, 3]


@pytest.mark.parametrize("preset", PRESETS)
def test_the_path_to_any_walker_earns_its_return(preset):
    swarm = fp.Swarm(Rough(), n_walkers=12, dt=fp.UniformDt(1, 3), preset=preset, seed=0)
    swarm.resume(max_epochs=12)
    states = swarm.walkers.states
    for node, earned, steps in zip(
        states.id_walkers, states.cum_rewards, states.steps, strict=True
    ):
        actions, dts = swarm.tree.path(node)
        assert Rough().replay(0, actions, dts).sum() == pytest.approx(earned)
        assert dts.sum() == steps


@pytest.mark.parametrize("preset", PRESETS)
def test_a_long_run_keeps_few_nodes_and_its_plan_survives_pruning(preset):
    sizes = []
    options = {"n_walkers": 64, "max_epochs": 2000, "dt": 1, "preset": preset, "seed": 0}
    env = fp.make_env("Pendulum-v1", max_episode_steps=10**6)
    result = fp.Swarm(env, callbacks=lambda s: sizes.append(len(s.tree)), **options).run()
    assert max(sizes) < 64 * 2000 / 3
    assert result.replay() == result.reward


def test_pruning_changes_no_result():
    options = {"n_walkers": 300, "max_epochs": 40, "share_moves": False, "seed": 0}
    whole, pruned = (fp.Swarm(Rough(), prune_tree=flag, **options) for flag in (False, True))
    np.testing.assert_array_equal(whole.run().actions, pruned.run().actions)
    assert len(pruned.tree) < len(whole.tree) == 1 + 300 * 40
