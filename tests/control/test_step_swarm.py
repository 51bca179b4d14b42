"""``StepSwarm`` playing whole episodes."""

import numpy as np
import pytest

import fragile_plan as fp
from tests import tiny_worlds as worlds
from tests.tiny_worlds import PRESETS

both_presets = pytest.mark.parametrize("preset", PRESETS)


@both_presets
@pytest.mark.parametrize("root_model", [None, fp.FollowBestModel(), fp.MajorityDiscreteModel])
def test_it_plays_an_episode_to_its_end(preset, root_model):
    options = {"n_walkers": 128, "step_epochs": 3, "preset": preset, "seed": 0}
    player = fp.StepSwarm(worlds.Line(6), root_model=root_model, **options)
    result = player.run()
    assert (result.reward, result.replay(), result.stop_reason) == (6, 6, "finished")
    assert (player.epoch, player.best_obs.tolist(), player.best_state[1]) == (6, [6], 6)
    with pytest.raises(ValueError, match=r"over .* reset"):
        player.run_step()


@both_presets
def test_the_root_steps_for_the_best_walkers_first_dt(preset):
    model = worlds.Scripted([-1, 1, 0], [1, 5, 2])
    options = {"n_walkers": 3, "step_epochs": 1, "max_epochs": 2, "preset": preset}
    result = fp.StepSwarm(worlds.Line(), model, **options).run()
    assert (result.actions.tolist(), result.dts.tolist(), result.reward) == ([1, 1], [5, 5], 10)


def test_the_root_plays_the_majority_for_its_shortest_dt():
    model = worlds.Scripted([-1, 1, 1, 0, 1], [1, 5, 3, 1, 4])
    options = {"n_walkers": 5, "step_epochs": 1, "cloning": False, "max_epochs": 1}
    result = fp.StepSwarm(
        worlds.Line(), model, root_model=fp.MajorityDiscreteModel, **options
    ).run()
    assert (result.actions.tolist(), result.dts.tolist()) == ([1], [3])


@both_presets
def test_a_users_root_model_sees_first_moves_and_is_obeyed(preset):
    roots = []

    class Contrary(fp.RootModel):
        def predict(self, root_env_states, walkers):
            roots.append(root_env_states.observs.item())
            states = walkers.states
            for walker, node in enumerate(states.id_walkers):
                actions, dts = player.tree.path(node)
                assert (states.init_actions[walker], states.init_dts[walker]) == (
                    actions[0],
                    dts[0],
                )
            return fp.StatesModel(batch_size=1, actions=np.array([-1.0]), dt=np.array([2.0]))

    options = {"n_walkers": 16, "step_epochs": 4, "dt": fp.UniformDt(1, 3), "preset": preset}
    player = fp.StepSwarm(worlds.Line(), root_model=Contrary(), max_epochs=4, seed=0, **options)
    assert player.run().reward == -8
    assert roots == [0, -2, -4, -6]


@pytest.mark.parametrize(
    ("move", "message"),
    [
        (1, "return a StatesModel of 1"),
        (fp.StatesModel(2), "return a StatesModel of 1"),
        (fp.StatesModel(dt=0), "dt=0"),
        (fp.StatesModel(actions=7), "7"),
        (fp.StatesModel(actions=0.5), "0.5"),
    ],
)
def test_what_a_root_model_gets_wrong_is_named(move, message):
    class Wrong(fp.RootModel):
        def predict(self, root_env_states, walkers):
            return move

    with pytest.raises(ValueError, match=f"Wrong.predict .*{message}"):
        fp.StepSwarm(worlds.Line(2), root_model=Wrong(), n_walkers=2, step_epochs=1).run()


def test_the_last_move_is_cut_to_max_steps_and_to_the_episode():
    options = {"n_walkers": 8, "step_epochs": 2, "dt": 4, "seed": 0}
    short = fp.StepSwarm(worlds.Line(), max_steps=10, **options).run()
    assert (short.dts.tolist(), short.stop_reason) == ([4, 4, 2], "max_steps")
    assert fp.StepSwarm(worlds.Line(7), **options).run().dts.tolist() == [4, 3]


@both_presets
def test_certain_death_is_played_out_for_what_it_pays(preset):
    result = fp.StepSwarm(worlds.Doomed(), n_walkers=64, step_epochs=8, preset=preset, seed=0).run()
    assert (result.reward, result.stop_reason, len(result.dts)) == (290, "dead", 5)


def test_a_death_within_sight_outweighs_a_better_return():
    options = {"n_walkers": 32, "step_epochs": 12, "cloning": False, "seed": 0}
    assert fp.StepSwarm(worlds.Lure(wall=10, length=14), **options).run().reward == 14


@pytest.mark.parametrize("sign", [1, -1])
def test_where_living_costs_it_heads_for_the_goal(sign):
    options = {"samples_per_step": 200, "minimize": sign < 0, "max_steps": 50, "seed": 0}
    result = fp.StepSwarm(worlds.Commute(5, cost=sign), **options).run()
    assert (result.reward, result.stop_reason) == (-5 * sign, "finished")


@both_presets
def test_one_seed_gives_one_result_however_the_loop_is_driven(preset):
    options = {"samples_per_step": 20, "max_epochs": 8, "preset": preset, "seed": 1}
    player = fp.StepSwarm(worlds.Slider(), **options)
    result = player.run()
    assert result == player.run() == fp.StepSwarm(worlds.Slider(), **options).run()
    player.reset()
    player.run_step()
    player.resume(max_epochs=4)
    assert player.resume(max_epochs=8) == result


def test_a_critic_steers_the_root():
    options = {"n_walkers": 32, "step_epochs": 2, "max_epochs": 5, "seed": 0}
    result = fp.StepSwarm(worlds.Desert(), critic=lambda x: -x[:, 0], **options).run()
    assert (result.observation[0], result.reward) == (-5, 0)


def test_an_exception_reaches_the_caller_and_the_episode_so_far_stays():
    class Flaky(worlds.Line):
        def rule(self, *arguments):
            if player.epoch == 3:
                raise ZeroDivisionError("mine")
            return super().rule(*arguments)

    player = fp.StepSwarm(Flaky(), seed=0, n_walkers=32, step_epochs=2)
    with pytest.raises(ZeroDivisionError, match="mine"):
        player.run()
    assert player.result().replay(worlds.Line()) == player.best_reward == 3
