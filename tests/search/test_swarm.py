"""``Swarm``: the best path, the stops, and environments of the user's own."""

import numpy as np
import pytest
from gymnasium import spaces

import fragile_plan as fp
from tests import tiny_worlds as worlds
from tests.tiny_worlds import PRESETS

both_presets = pytest.mark.parametrize("preset", PRESETS)


@both_presets
def test_it_finds_the_best_path_and_shows_where_it_ends(preset):
    swarm = fp.Swarm(worlds.Line(4), n_walkers=256, preset=preset, seed=7)
    result = swarm.run()
    assert (result.reward, result.stop_reason) == (4, "finished")
    assert (result.actions.tolist(), result.dts.tolist()) == ([1] * 4, [1] * 4)
    assert (swarm.best_reward, swarm.epoch, swarm.n_samples) == (4, 4, result.n_samples)
    assert (swarm.best_obs.tolist(), swarm.best_state.tolist()) == ([4], [4, 4, 7])
    assert len(swarm.walkers) == 256


@both_presets
def test_minimizing_mirrors_maximizing(preset):
    options = {"max_epochs": 10, "preset": preset, "seed": 0}
    high = fp.Swarm(worlds.Line(), **options).run()
    low = fp.Swarm(worlds.Line(scale=-1), minimize=True, **options).run()
    assert low.reward == -high.reward < 0
    np.testing.assert_array_equal(low.actions, high.actions)


@pytest.mark.parametrize(("scale", "shift"), [(1000.0, 0.0), (1.0, 1e6), (0.5, -7.0)])
def test_shifting_and_scaling_rewards_leaves_the_published_search_alone(scale, shift):
    def places(world):
        swarm = fp.Swarm(world, n_walkers=32, max_epochs=15, preset="classic", seed=0)
        swarm.run()
        return swarm.walkers.env_states.observs

    np.testing.assert_array_equal(places(worlds.Line(np.inf, scale, shift)), places(worlds.Line()))


@both_presets
def test_one_seed_gives_one_result_however_the_loop_is_driven(preset):
    options = {"max_epochs": 12, "dt": fp.UniformDt(1, 3), "preset": preset}
    swarm = fp.Swarm(worlds.Rough(), seed=1, **options)
    result = swarm.run()
    assert result == swarm.run() == fp.Swarm(worlds.Rough(), seed=1, **options).run()
    assert result.reward != fp.Swarm(worlds.Rough(), seed=2, **options).run().reward

    swarm.reset()
    assert (swarm.epoch, swarm.n_samples, swarm.best_reward) == (0, 0, 0)
    for _ in range(3):
        swarm.run_step()
    assert swarm.resume(max_samples=swarm.n_samples + 1).stop_reason == "max_samples"
    assert swarm.resume(max_epochs=12) == result


def test_a_drawn_seed_is_reported_and_repeats_the_run():
    result = fp.Swarm(worlds.Gusty(), max_epochs=5).run()
    assert result == fp.Swarm(worlds.Gusty(), max_epochs=5, seed=result.seed).run()
    assert result.seed != fp.Swarm(worlds.Gusty()).settings.seed


@pytest.mark.parametrize("seed", range(24))
def test_any_mixture_of_options_gives_a_plan_that_replays(seed):
    rng = np.random.default_rng(seed)
    kinds = [worlds.Rough, worlds.Commute, worlds.Slider, worlds.Gusty, worlds.Lure, worlds.Doomed]
    switches = "niching scale_observs hold_actions share_moves recycle_finished backtrack cloning"
    options = {name: bool(rng.integers(2)) for name in [*switches.split(), "minimize"]} | {
        "accumulate_rewards": bool(rng.integers(4)),
        "n_walkers": int(rng.choice([1, 2, 3, 17])),
        "dt": fp.UniformDt(1, int(rng.integers(1, 4))),
        "max_steps": int(rng.integers(1, 30)),
        "seed": seed,
    }
    for planner, more in ((fp.Swarm, {}), (fp.StepSwarm, {"step_epochs": 1 + seed % 5})):
        world = kinds[seed % 6](length=25)
        result = planner(world, **options, **more).run()
        played = result.dts.sum()
        assert result.n_samples == world.n_stepped - played * (planner is fp.StepSwarm)
        assert 0 < played <= options["max_steps"]
        assert result.replay() == result.reward


@both_presets
def test_when_all_die_the_result_is_the_path_that_scored(preset):
    result = fp.Swarm(worlds.Doomed(), n_walkers=64, preset=preset, seed=0).run()
    assert (result.reward, result.replay(), result.stop_reason) == (290, 290, "all_dead")


@both_presets
def test_when_every_first_move_kills_there_is_still_a_plan(preset):
    class Minefield(worlds.World):
        def rule(self, place, time, action, luck):
            return place, action - 5.0, True, False

    result = fp.Swarm(Minefield(), n_walkers=32, preset=preset, seed=0).run()
    assert (result.actions.tolist(), result.reward, result.stop_reason) == ([1], -4, "all_dead")


@both_presets
@pytest.mark.parametrize("cost", [1.0, -1.0], ids=["maximizing", "minimizing"])
def test_where_living_costs_a_goal_beats_every_shorter_path(preset, cost):
    options = {"n_walkers": 128, "minimize": cost < 0, "preset": preset, "seed": 0}
    result = fp.Swarm(worlds.Commute(4, cost=cost), max_epochs=20, **options).run()
    assert (result.reward, result.observation[0]) == (-4 * cost, 4)


@both_presets
def test_where_living_costs_unfinished_paths_are_compared_at_full_length(preset):
    options = {"dt": fp.UniformDt(1, 4), "preset": preset, "seed": 0}
    result = fp.Swarm(worlds.Line(shift=-2), n_walkers=64, max_steps=10, **options).run()
    assert (result.dts.sum(), result.stop_reason) == (10, "max_steps")
    assert result.reward >= -14


def test_a_terminal_walker_keeps_its_return_and_is_not_stepped_again():
    class Exit(worlds.World):
        def rule(self, place, time, action, luck):
            assert (place < 1).all()
            return place + action, np.where(action == 1, 100.0, 1.0), False, action == 1

    options = {"n_walkers": 2, "cloning": False, "preset": "classic", "max_epochs": 5}
    swarm = fp.Swarm(Exit(), worlds.Scripted([1, -1]), **options)
    result = swarm.run()
    assert swarm.walkers.states.cum_rewards.tolist() == [100, 5]
    assert (result.reward, result.n_samples) == (100, 6)


@both_presets
def test_without_accumulation_the_best_is_the_best_last_reward(preset):
    options = {"accumulate_rewards": False, "max_epochs": 12, "preset": preset, "seed": 0}
    result = fp.Swarm(worlds.Slider(), n_walkers=64, dt=1, **options).run()
    assert len(result.actions) >= 3
    assert result.replay() == result.reward == -abs(result.observation[0] - 3) > -0.2


def test_a_functions_starting_point_can_be_the_best():
    function = fp.Function(lambda x: np.full(len(x), 5.0), [(-1, 1)])
    result = fp.Swarm(function, accumulate_rewards=False, minimize=True, max_epochs=3).run()
    assert (result.reward, result.replay(), len(result.actions)) == (5, 5, 0)


def test_actions_finer_than_their_space_are_not_rounded_out_of_the_plan():
    model = fp.ContinuousUniform(bounds=[(-1, 1)])
    result = fp.Swarm(worlds.Slider(), model, max_epochs=5, seed=0).run()
    assert result.replay() == result.reward


@pytest.mark.parametrize(
    ("stop", "epochs"),
    [({"max_epochs": 3}, 3), ({"max_steps": 7}, 4), ({"max_samples": 39}, 4)],
)
def test_each_counting_stop_is_exact(stop, epochs):
    options = {"n_walkers": 4, "dt": 2, "preset": "classic"}
    result = fp.Swarm(worlds.Line(), worlds.Scripted([1]), **options, **stop).run()
    assert (result.stop_reason, result.n_epochs) == (*stop, epochs)
    assert result.reward == result.n_samples / 4 == stop.get("max_steps", 2 * epochs)


@pytest.mark.parametrize("planner", [fp.Swarm, fp.StepSwarm])
@pytest.mark.parametrize("sign", [1, -1])
def test_reward_limit_stops_as_soon_as_it_is_reached(planner, sign):
    options = {"reward_limit": 3 * sign, "minimize": sign < 0, "dt": 1}
    result = planner(worlds.Line(), worlds.Scripted([sign]), **options).run()
    assert (result.stop_reason, result.reward) == ("reward_limit", 3 * sign)


@pytest.mark.parametrize("sign", [1, -1])
def test_where_living_costs_reward_limit_waits_for_the_goal(sign):
    world = worlds.Commute(4, cost=sign)
    options = {"reward_limit": -30 * sign, "minimize": sign < 0, "seed": 0}
    for planner, reason in ((fp.Swarm, "reward_limit"), (fp.StepSwarm, "finished")):
        result = planner(world, preset="classic", n_walkers=64, **options).run()
        assert (result.observation[0], result.stop_reason) == (4, reason)


def test_with_no_stop_given_a_finite_one_applies():
    assert fp.Swarm(worlds.Line(), n_walkers=2).run().stop_reason == "max_epochs"


def test_resume_takes_new_stops_and_lifts_the_one_that_was_reached():
    swarm = fp.Swarm(worlds.Line(), n_walkers=2, max_epochs=3, preset="classic")
    assert swarm.run().n_epochs == swarm.resume().n_epochs == 3
    assert swarm.resume(max_epochs=5).n_epochs == 5
    assert swarm.resume(max_samples=20).n_epochs == 10
    with pytest.raises(ValueError, match="max_epochs=0"):
        swarm.resume(max_epochs=0)
    assert swarm.resume().stop_reason == "max_samples"


@both_presets
def test_an_exception_reaches_the_caller_and_loses_nothing(preset):
    class Flaky(worlds.Rough):
        def rule(self, *arguments):
            if self.n_calls == 3:
                raise ZeroDivisionError("mine")
            return super().rule(*arguments)

    options = {"max_epochs": 6, "dt": 1, "preset": preset, "seed": 0}
    swarm = fp.Swarm(Flaky(), **options)
    with pytest.raises(ZeroDivisionError, match="mine"):
        swarm.run()
    so_far = swarm.result()
    assert (swarm.epoch, len(so_far.actions)) == (2, 2)
    assert swarm.best_reward == so_far.replay(worlds.Rough()) > 0
    assert swarm.resume().reward == fp.Swarm(worlds.Rough(), **options).run().reward


@both_presets
def test_ignored_fields_stay_with_their_walkers(preset):
    class Tempered(worlds.Scripted):
        def predict(self, *, model_states, **arguments):
            moves = super().predict(model_states=model_states, **arguments)
            moves.update(temper=model_states.get("temper", np.arange(8)))
            return moves

    options = {"ignore_clone": {"model": ["temper"]}, "preset": preset, "seed": 0}
    swarm = fp.Swarm(worlds.Rough(), Tempered([1, 0, -1]), n_walkers=8, max_epochs=6, **options)
    swarm.run()
    assert swarm.walkers.model_states.temper.tolist() == list(range(8))


class Tally(fp.Environment):
    """As little as a user may write: opaque states, whole-number rewards and lists."""

    action_space = spaces.Discrete(2)

    def reset(self, batch_size=1, *, seed=None):
        return fp.StatesEnv(batch_size, states=[{"ones": 0}] * batch_size)

    def step(self, model_states, env_states):
        gains = model_states.actions * model_states.dt
        ones = [state["ones"] + gain for state, gain in zip(env_states.states, gains, strict=True)]
        return fp.StatesEnv(
            states=[{"ones": count} for count in ones],
            observs=ones,
            rewards=gains[:, None],
            terminals=[int(count >= 6) for count in ones],
        )


@both_presets
@pytest.mark.parametrize("planner", [fp.Swarm, fp.StepSwarm])
@pytest.mark.parametrize("env", [Tally, Tally(), lambda: Tally()], ids=["class", "one", "function"])
def test_the_least_environment_that_a_user_may_write_works(planner, env, preset):
    with planner(env, n_walkers=8, dt=2, max_epochs=40, preset=preset, seed=0) as run:
        result = run.run()
    assert result.reward == result.replay() == 6
    assert run.best_state == {"ones": 6}


def test_an_environment_describes_its_fields():
    described = worlds.Line().get_params_dict()
    assert fp.StatesEnv(5, described).states.shape == (5, 3)


def test_a_critic_is_added_to_the_return_but_not_to_the_result():
    options = {"n_walkers": 64, "max_epochs": 10, "distance_scale": 0, "seed": 0}
    swarm = fp.Swarm(worlds.Line(), critic=lambda observs: -10 * observs[:, 0], **options)
    result = swarm.run()
    states = swarm.walkers.states
    np.testing.assert_array_equal(states.estimates, -9 * states.cum_rewards)
    assert states.cum_rewards.mean() < -3
    assert result.replay() == result.reward > 0


def test_a_discounting_critic_gives_the_n_step_return_and_nothing_after_the_end():
    class Critic:
        discount = 0.5

        def __call__(self, observs):
            return np.full(len(observs), 40.0)

    swarm = fp.Swarm(worlds.Line(3), worlds.Scripted([1]), n_walkers=1, critic=Critic())
    for expected in (1 + 20, 1 + 0.5 + 10, 1 + 0.5 + 0.25):
        swarm.run_step()
        assert swarm.walkers.states.estimates[0] == expected


def test_a_critic_of_the_wrong_shape_is_named():
    with pytest.raises(ValueError, match=r"critic returned shape \(\)"):
        fp.Swarm(worlds.Line(), critic=lambda observs: 1.0).run()
