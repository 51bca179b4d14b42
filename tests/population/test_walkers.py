"""Scoring and cloning, with ``Walkers`` used on their own."""

import numpy as np
import pytest

import fragile_plan as fp
from fragile_plan._judo import judo
from tests.kernels.plain import plain_distances, plain_relativize

ENV_FIELDS = {"observs": {"dtype": np.float64, "size": (2,)}}
MODEL_FIELDS = {"actions": {"dtype": np.int64}}
MECHANISMS = [{}, {"niching": True}, {"scale_observs": True, "n_rivals": 4}]


def make(returns, observs=None, oobs=False, seed=0, **options):
    """Return walkers whose action is their own first index, so that clones can be traced."""
    n = len(returns)
    walkers = fp.Walkers(n, ENV_FIELDS, MODEL_FIELDS, seed=seed, **options)
    if observs is None:
        observs = np.random.default_rng(1).normal(size=(n, 2))
    walkers.states.update(cum_rewards=np.array(returns))
    walkers.env_states.update(observs=np.array(observs), oobs=np.array(oobs))
    walkers.model_states.update(actions=np.arange(n))
    return walkers


def balanced(*arguments, **options):
    walkers = make(*arguments, **options)
    walkers.balance()
    return walkers


def test_the_constructor_takes_its_arguments_in_the_documented_order():
    extra = {"mood": {"dtype": np.float32, "size": (3,)}}
    walkers = fp.Walkers(5, ENV_FIELDS, MODEL_FIELDS, 2.0, 0.5, False, 2, None, None, extra)
    assert (len(walkers), walkers.reward_scale, walkers.distance_scale) == (5, 2, 0.5)
    assert walkers.accumulate_rewards is False
    assert (walkers.env_states.observs.shape, walkers.states.mood.shape) == ((5, 2), (5, 3))
    assert isinstance(walkers.states, fp.StatesWalkers)
    assert isinstance(walkers.env_states, fp.StatesEnv)
    assert isinstance(walkers.model_states, fp.StatesModel)
    for done in (False, True):
        walkers.balance()
        assert walkers.done is done


@pytest.mark.parametrize(("reward_scale", "distance_scale"), [(1, 1), (2, 0.5), (0, 1), (1, 0)])
@pytest.mark.parametrize("minimize", [False, True])
@pytest.mark.parametrize("n", [5, 1500])
def test_one_selection_is_the_published_formulas(reward_scale, distance_scale, minimize, n):
    rng = np.random.default_rng(n)
    returns, observs = rng.normal(size=n), rng.normal(size=(n, 2, 3))
    scales = {"reward_scale": reward_scale, "distance_scale": distance_scale}
    walkers = balanced(returns, observs, minimize=minimize, **scales)
    states = walkers.states

    distances = plain_distances(observs, states.compas_dist)
    virtual = plain_relativize(-returns if minimize else returns) ** reward_scale
    virtual *= plain_relativize(distances) ** distance_scale
    chances = np.clip((virtual[states.compas_clone] - virtual) / virtual, 0, 1)
    np.testing.assert_allclose(states.distances, distances)
    np.testing.assert_allclose(states.virtual_rewards, virtual, rtol=1e-8)
    np.testing.assert_allclose(states.clone_probs, chances, atol=1e-8)

    ancestors = np.where(states.will_clone, states.compas_clone, np.arange(n))
    np.testing.assert_array_equal(walkers.model_states.actions, ancestors)
    np.testing.assert_array_equal(walkers.env_states.observs, observs[ancestors])
    np.testing.assert_array_equal(states.cum_rewards, returns[ancestors])


def test_the_virtual_reward_is_judos():
    rng = np.random.default_rng(0)
    returns, observs = rng.normal(size=50), rng.normal(size=(50, 2))
    states = balanced(returns, observs).states
    distances = judo.l2_norm(observs, observs[states.compas_dist])
    theirs = judo.relativize(returns) * judo.relativize(distances)
    np.testing.assert_allclose(states.virtual_rewards, theirs, rtol=1e-4)


def test_walkers_clone_as_often_as_their_probabilities_say():
    rng = np.random.default_rng(0)
    runs = [balanced(rng.normal(size=4000), seed=seed).states for seed in range(10)]
    chances = np.concatenate([states.clone_probs for states in runs])
    cloned = np.concatenate([states.will_clone for states in runs])
    assert not cloned[chances == 0].any()
    assert cloned[chances == 1].all()
    for low in np.arange(0, 1, 0.2):
        band = (low < chances) & (chances < low + 0.2)
        assert band.sum() > 500
        assert abs(cloned[band].mean() - chances[band].mean()) < 4 * 0.5 / band.sum() ** 0.5


def test_companions_are_uniform_over_the_other_living_walkers():
    dead = np.array([False, True, False, False, True])
    walkers, counts = make(np.zeros(5), oobs=dead), np.zeros((2, 5, 5))
    for _ in range(1500):
        walkers.env_states.oobs[...] = dead
        walkers.balance()
        counts[0, np.arange(5), walkers.states.compas_dist] += 1
        counts[1, np.arange(5), walkers.states.compas_clone] += 1
    allowed = ~dead & ~np.eye(5, dtype=bool)
    for shares in counts / 1500:
        assert not shares[~allowed].any()
        np.testing.assert_allclose(shares, allowed / allowed.sum(axis=1, keepdims=True), atol=0.05)


@pytest.mark.parametrize("options", MECHANISMS)
def test_the_dead_always_clone_and_nobody_clones_from_them(options):
    rng = np.random.default_rng(0)
    for seed in range(60):
        n = int(rng.integers(2, 40))
        dead = rng.random(n) < rng.random()
        dead[rng.integers(n)] = False
        walkers = balanced(rng.normal(size=n) + 100 * dead, oobs=dead, seed=seed, **options)
        assert walkers.states.will_clone[dead].all()
        assert not dead[walkers.model_states.actions].any()
        assert not walkers.env_states.oobs.any()


@pytest.mark.parametrize("options", MECHANISMS)
@pytest.mark.parametrize(("n", "dead"), [(1, False), (1, True), (4, True)])
def test_with_nobody_to_copy_nothing_changes(n, dead, options):
    walkers = balanced(np.arange(n), oobs=dead, **options)
    assert walkers.model_states.actions.tolist() == list(range(n))
    assert not walkers.states.will_clone.any()


@pytest.mark.parametrize("options", MECHANISMS)
@pytest.mark.parametrize(("scale", "shift"), [(1e-9, 0), (1, 1e8), (1e6, -1e9)])
def test_shifting_and_scaling_rewards_changes_no_clone(scale, shift, options):
    returns = np.random.default_rng(0).integers(20, size=200).astype(float)
    plain, moved = balanced(returns, **options), balanced(scale * returns + shift, **options)
    assert plain.states.will_clone.any()
    np.testing.assert_array_equal(moved.model_states.actions, plain.model_states.actions)


@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("minimize", [False, True])
def test_a_return_that_is_not_finite_ranks_last(bad, minimize):
    walkers = make([bad, 1, 2, 3], distance_scale=0, minimize=minimize)
    assert walkers.get_best_index() == (1 if minimize else 3)
    walkers.balance()
    expected = [0.293833, 1, 1.799642][:: -1 if minimize else 1]
    np.testing.assert_allclose(walkers.states.virtual_rewards, [0, *expected], atol=1e-6)
    assert np.isfinite(walkers.states.cum_rewards).all()


def test_the_best_is_alive_unless_all_are_dead():
    assert make([1, 9, 5], oobs=[False, True, False]).get_best_index() == 2
    assert make([1, 9, 5], oobs=True).get_best_index() == 1


@pytest.mark.parametrize("dtype", [np.uint8, bool, np.int8, np.uint64, np.float16])
def test_observations_0_and_1_are_1_apart(dtype):
    states = balanced([0, 0], np.array([[0], [1]], dtype=dtype)).states
    assert states.distances.tolist() == [1, 1]


def test_a_distance_function_gets_two_arrays_of_rows():
    observs = np.arange(24.0).reshape(4, 2, 3)
    states = balanced(np.zeros(4), observs, distance_function=lambda a, b: abs(a - b).sum(1)).states
    np.testing.assert_array_equal(states.distances, 36 * abs(np.arange(4) - states.compas_dist))


def test_distances_that_cannot_be_had_are_refused():
    with pytest.raises(ValueError, match=r"distance_function returned shape \(3, 2\)"):
        balanced(np.zeros(3), distance_function=np.subtract)
    with pytest.raises(ValueError, match="pass distance_function"):
        balanced(np.zeros(2), ["left", "right"])


def test_further_fields_are_cloned_unless_ignored():
    ignored = {"env": {"home"}, "model": ["temper"]}
    walkers = make([0, 0], oobs=[True, False], ignore_clone=ignored)
    simulators = np.array([object(), object()])
    walkers.env_states.update(home=[0, 1], states=simulators.copy())
    walkers.model_states.update(temper=[0, 1], critic=[0, 1])
    walkers.states.update(mood=[0, 1])
    walkers.balance()
    assert walkers.env_states.home.tolist() == walkers.model_states.temper.tolist() == [0, 1]
    assert walkers.model_states.critic.tolist() == walkers.states.mood.tolist() == [1, 1]
    assert walkers.env_states.states[0] is simulators[1]


def test_a_container_that_the_user_replaces_is_cloned():
    walkers = balanced([0, 0])
    walkers.env_states = fp.StatesEnv(observs=[[3.0], [4.0]], oobs=[True, False])
    walkers.balance()
    assert walkers.env_states.observs.tolist() == [[4], [4]]


def test_step_walkers_clone_their_first_move():
    walkers = fp.StepWalkers(2, ENV_FIELDS, MODEL_FIELDS)
    walkers.states.update(init_actions=[4, 7], init_dts=[1, 5])
    walkers.env_states.oobs[0] = True
    walkers.balance()
    assert walkers.states.init_actions.tolist() == [7, 7]
    assert walkers.states.init_dts.tolist() == [5, 5]


@pytest.mark.parametrize("options", MECHANISMS)
def test_swarms_in_one_batch_never_mix(options):
    walkers = make(np.arange(30.0), oobs=np.arange(30) < 12, **options)
    walkers.set_population(walkers.population, n_groups=3)
    for _ in range(5):
        walkers.balance()
    np.testing.assert_array_equal(walkers.model_states.actions // 10, np.arange(30) // 10)
    np.testing.assert_array_equal(walkers.env_states.oobs, np.arange(30) < 10)


def test_scale_observs_makes_the_units_of_an_axis_irrelevant():
    observs = np.random.default_rng(0).normal(size=(100, 2))

    def clones(observs, scaled):
        return balanced(np.zeros(100), observs, scale_observs=scaled).model_states.actions.tolist()

    assert clones(observs, True) == clones(observs * [1024, 1], True)
    assert clones(observs, False) != clones(observs * [1024, 1], False)


def test_niching_measures_to_the_nearest_better_walker():
    states = balanced([4, 3, 2, 1], [[0.0], [1.0], [100.0], [102.0]], niching=True).states
    assert states.compas_dist[1:].tolist() == [0, 1, 2]
    assert states.distances[2] > 10 * max(states.distances[[1, 3]])


def test_more_rivals_select_harder():
    returns = np.random.default_rng(0).normal(size=500)
    means = [balanced(returns, n_rivals=n).states.cum_rewards.mean() for n in (1, 8)]
    assert returns.mean() + 0.1 < means[0] < means[1] - 0.1
