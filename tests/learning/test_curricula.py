import copy
import inspect
import json
import math
import multiprocessing
import os
import threading
from pathlib import Path

import numpy as np
import pytest

from fragile_plan.errors import FileFormatError
from fragile_plan.learning import (
    Curriculum,
    CurriculumObserver,
    LearningProgress,
    OMNICurriculum,
    PrioritizedLevelReplay,
    SequentialCurriculum,
    UniformCurriculum,
    load_curriculum_state,
    make_curriculum,
    save_curriculum_state,
)
from fragile_plan.learning.curricula.factory import STRATEGIES, curriculum_recipe
from tests.learning.helpers import close, draw_and_report, draw_ten

HISTORIES = [(0.5, 1), (0, 1), (0, 0)]
UNIT = {"min_return": 0, "max_return": 1}
THIRDS = [1 / 3] * 3
every_strategy = pytest.mark.parametrize("strategy", STRATEGIES)


def fed(curriculum, histories):
    for task, returns in enumerate(histories):
        for value in returns:
            curriculum.update(task, value)
    return curriculum


def scored(scores, n_tasks=None, **options):
    plr = PrioritizedLevelReplay(n_tasks or len(scores), **options)
    for task, score in enumerate(scores):
        plr.update_task_score(task, {"mean_value_l1": score})
    return plr


def practise(curriculum, n_episodes):
    drawn = []
    for episode in range(n_episodes):
        drawn.append(curriculum.sample())
        curriculum.update(drawn[-1], episode % 5)
        curriculum.update_task_score(drawn[-1], {"mean_value_l1": episode % 3}, num_steps=2)
    return drawn


class TestEveryStrategy:
    @every_strategy
    def test_seed_0_is_an_ordinary_seed_and_reading_draws_nothing(self, strategy):
        a, b = (make_curriculum(5, strategy, seed=0) for _ in range(2))
        b.task_weights(), b.metrics(), b.load_state_dict(b.state_dict())
        assert practise(a, 40) == practise(b, 40)

    def test_no_seed_gives_fresh_draws(self):
        assert practise(UniformCurriculum(9), 30) != practise(UniformCurriculum(9), 30)

    @every_strategy
    def test_weights_are_current_and_sum_to_one(self, strategy):
        curriculum = make_curriculum(4, strategy, seed=1)
        for _ in range(30):
            weights = curriculum.task_weights()
            assert weights.sum() == pytest.approx(1)
            assert weights[practise(curriculum, 1)[0]] > 0

    def test_draws_follow_the_weights(self):
        curriculum = fed(LearningProgress(3, seed=0, **UNIT), HISTORIES)
        shares = np.bincount([curriculum.sample() for _ in range(2000)]) / 2000
        assert shares == pytest.approx(curriculum.task_weights(), abs=0.03)

    @every_strategy
    def test_returns_are_averaged_from_the_first(self, strategy):
        curriculum = fed(make_curriculum(2, strategy), [(10, 20)])
        np.testing.assert_allclose(curriculum.task_returns(), [11, np.nan])
        assert curriculum.task_episodes().tolist() == [2, 0]
        assert curriculum.task_scores().tolist() == [0, 0]

    @every_strategy
    def test_arrays_are_copies(self, strategy):
        curriculum = make_curriculum(2, strategy, seed=0)
        practise(curriculum, 6)
        before = curriculum.state_dict()
        readings = (curriculum.task_weights(), curriculum.task_scores(), curriculum.task_returns())
        for array in (*readings, *curriculum.metrics().values()):
            array *= 7
        assert curriculum.state_dict() == before

    @every_strategy
    def test_no_subclass_renames_an_argument(self, strategy):
        for method in ("sample", "update", "update_task_score", "task_scores"):
            names = inspect.signature(getattr(STRATEGIES[strategy], method)).parameters
            assert list(names) == list(inspect.signature(getattr(Curriculum, method)).parameters)
        curriculum = make_curriculum(2, strategy, tasks=["a", 7])
        curriculum.update(task_idx=1, episode_return=1.0)
        curriculum.update_task_score(task_idx=1, score={"mean_value_l1": 1.0}, num_steps=3)
        assert curriculum.tasks == ("a", 7)

    @every_strategy
    @pytest.mark.parametrize(
        ("method", "arguments", "error"),
        [
            ("update", (-1, 0.0), IndexError),
            ("update", (3, 0.0), IndexError),
            ("update", (1.5, 0.0), IndexError),
            ("update", (0, math.nan), ValueError),
            ("update", (0, math.inf), ValueError),
            ("update_task_score", (-1, {"mean_value_l1": 1}), IndexError),
            ("update_task_score", (0, {"mean_value_l1": math.nan}), ValueError),
            ("update_task_score", (0, {"mean_value_l1": 1}, 0), ValueError),
            ("update_task_score", (0, 0.5), ValueError),
        ],
    )
    def test_bad_input_changes_nothing(self, strategy, method, arguments, error):
        curriculum = make_curriculum(3, strategy)
        before = curriculum.state_dict()
        with pytest.raises(error):
            getattr(curriculum, method)(*arguments)
        assert curriculum.state_dict() == before

    @pytest.mark.parametrize(
        ("strategy", "options"),
        [
            ("unifrom", {}),
            ("uniform", {"tasks": ["a", "a", "b"]}),
            ("uniform", {"tasks": ["a", "b"]}),
            ("uniform", {"tasks": "abc"}),
            ("uniform", {"tasks": [0.5, 1, 2]}),
            ("uniform", {"seed": -1}),
            ("sequential", {"seq_max_return": 0}),
            ("sequential", {"seq_window": 0}),
            ("sequential", {"seq_window": 4, "min_episodes": 5}),
            ("learning_progress", {"min_return": 1, "max_return": 0}),
            ("learning_progress", {"min_return": 1, "max_return": 1}),
            ("learning_progress", {"p_theta": 0}),
            ("learning_progress", {"p_theta": 1}),
            ("learning_progress", {"ema_alpha": 0}),
            ("learning_progress", {"uniform_prob": 1.5}),
            ("omni", {"interestingness": {5: {0: False}}}),
            ("omni", {"interestingness": {0: {"x": False}}}),
            ("omni", {"interestingness": {0: {1: "no"}}}),
            ("plr", {"score_transform": "rnak"}),
            ("plr", {"staleness_transform": "pow"}),
            ("plr", {"plr_score_key": "mean_value_l2"}),
            ("plr", {"replay_schedule": "sometimes"}),
            ("plr", {"temperature": 0}),
            ("plr", {"rho": math.nan}),
        ],
    )
    def test_bad_options_are_refused(self, strategy, options):
        with pytest.raises(ValueError, match=r"\w"):
            make_curriculum(3, strategy, **options)

    @every_strategy
    def test_a_misspelt_option_and_no_tasks_are_refused(self, strategy):
        with pytest.raises(TypeError, match="Did you mean 'seed'"):
            make_curriculum(3, strategy, sede=0)
        with pytest.raises(ValueError, match="n_tasks"):
            make_curriculum(0, strategy)


def test_uniform_weights_never_change():
    assert fed(UniformCurriculum(3), HISTORIES).task_weights() == close(THIRDS)


class TestSequential:
    def test_worked_example_and_no_stage_on_one_lucky_episode(self):
        curriculum, stages = SequentialCurriculum(3, 0.75, seq_window=4), []
        for value in (1, 1, 0, 1):
            curriculum.update(0, value)
            stages.append(curriculum.metrics()["stage"])
        assert stages == [0, 0, 0, 1]
        assert curriculum.task_weights().tolist() == [0, 1, 0]

    def test_other_tasks_stay_out_of_the_window_which_a_new_stage_empties(self):
        curriculum = fed(SequentialCurriculum(3, seq_window=2), [(1, 1, 1), (1,), (1, 1)])
        assert curriculum.metrics() == {"stage": 1}

    def test_the_window_slides_and_returns_are_scaled(self):
        curriculum = SequentialCurriculum(2, seq_max_return=10, seq_window=2)
        assert fed(curriculum, [(0, 0, 0, 9)]).sample() == 0
        assert fed(curriculum, [(7,)]).sample() == 1

    def test_it_goes_neither_back_nor_past_the_end(self):
        curriculum = SequentialCurriculum(2, min_episodes=1)
        assert fed(curriculum, [(1,), (1, 1, 0, 0, 0)]).metrics() == {"stage": 1}


class TestLearningProgress:
    def test_worked_averages(self):
        metrics = fed(LearningProgress(1, **UNIT), [(0.5, 1)]).metrics()
        assert [metrics["fast"][0], metrics["slow"][0]] == close([0.55, 0.505])

    def test_the_default_range_squeezes_and_returns_are_clipped(self):
        metrics = fed(LearningProgress(3), [(0,), (1,), (500,)]).metrics()
        assert metrics["fast"] == close([0.5, 0.505, 1])

    def test_worked_weights_with_no_draw_in_between(self):
        curriculum = fed(LearningProgress(3, **UNIT), HISTORIES)
        assert curriculum._stretched(np.array([0.1, 0.5])) == close([0.5, 0.9])
        assert curriculum._progress() == close([0.014881, 0.416667, 0])
        assert curriculum.task_weights() == close([0.285039, 0.631627, 0.083333])

    def test_uniform_until_every_task_has_a_result(self):
        assert fed(LearningProgress(3, **UNIT), HISTORIES[:2]).task_weights() == close(THIRDS)

    @pytest.mark.parametrize("successes", [(0.3, 0.7, 0.9), (0, 0, 0)])
    def test_rounding_noise_is_not_progress(self, successes):
        curriculum = fed(LearningProgress(3, **UNIT), [[value] * 50 for value in successes])
        assert curriculum.task_weights() == close(THIRDS)

    def test_forgetting_counts(self):
        weights = fed(LearningProgress(2, **UNIT), [(1, 0), (1, 1)]).task_weights()
        assert weights[0] > 0.65


class TestOmni:
    def test_worked_example(self):
        omni = OMNICurriculum(3, ["a", "b", "c"], {"a": {"b": False}}, **UNIT)
        assert fed(omni, HISTORIES).task_weights() == close([0.772455, 0.001712, 0.225833])

    @pytest.mark.parametrize(
        "table", [None, {0: {}, 1: {2: True}}, {0: {0: False}}, {1: {0: False}}]
    )
    def test_no_mask_from_missing_entries_oneself_or_a_weaker_task(self, table):
        omni = fed(OMNICurriculum(3, interestingness=table, **UNIT), HISTORIES)
        assert omni.task_weights() == close([0.285039, 0.631627, 0.083333])

    def test_no_mask_before_every_task_has_a_result(self):
        omni = OMNICurriculum(3, interestingness={0: {1: False}}, **UNIT)
        assert omni.task_weights() == close(THIRDS)
        assert fed(omni, HISTORIES[:2]).task_weights() == close(THIRDS)

    def test_ties_go_to_the_lower_index_and_a_boring_task_marks_nothing(self):
        table = {0: {1: False}, 1: {0: False, 2: False}}
        omni = OMNICurriculum(3, interestingness=table, boring_weight=0, **UNIT)
        assert fed(omni, [(1,)] * 3).task_weights() == close([0.5, 0, 0.5])


class TestLevelReplay:
    @pytest.mark.parametrize(
        ("transform", "temperature", "scores", "expected"),
        [
            ("rank", 1, (0.2, 0.8, 0.5), (0.181818, 0.545455, 0.272727)),
            ("rank", 1, (1, 1, 0), (0.4, 0.4, 0.2)),
            ("rank", 0.1, (1, 1, 1), THIRDS),
            ("softmax", 0.1, (100, 100.1), (0.268941, 0.731059)),
            ("softmax", 1e-300, (1e300, 0), (1, 0)),
            ("max", 1, (0.2, 0.8, 0.5), (0, 1, 0)),
            ("max", 1, (0.8, 0.8, 0.5), (0.5, 0.5, 0)),
            ("eps_greedy", 1, (0.2, 0.8, 0.5), (0.016667, 0.966667, 0.016667)),
            ("constant", 1, (0.2, 0.8, 0.5), THIRDS),
            ("power", 1, (0, -1, 0.001), (0.25, 0.25, 0.5)),
            ("power", 0.001, (1e6, 1), (1, 0)),
        ],
    )
    def test_transforms(self, transform, temperature, scores, expected):
        plr = scored(scores, staleness_coef=0, score_transform=transform, temperature=temperature)
        assert plr.task_weights() == close(expected)

    def test_power_has_no_floor_beside_staleness(self):
        plr = scored((0.2, 0.8, 0.5), score_transform="power", temperature=0.5)
        assert (plr.task_weights() - 0.1 / 3) / 0.9 == close([0.043011, 0.688172, 0.268817])
        assert scored((0, 0, 0), score_transform="power").task_weights() == close(THIRDS)

    def test_worked_score(self):
        plr = PrioritizedLevelReplay(2, alpha=0.5, max_score_coef=0.25)
        plr.update_task_score(0, {"mean_value_l1": 0.4, "max_value_l1": 0.8}, num_steps=3)
        assert plr.task_scores() == close([0.5, 0])
        plr.update_task_score(0, {"mean_value_l1": 0.1}, num_steps=4)
        plr.update(1, 1.0)
        metrics = plr.metrics()
        assert metrics["task_scores"] == close([0.3, 0])
        assert metrics["task_score_steps"].tolist() == [7, 0]
        assert metrics["unseen_task_weights"].tolist() == [0, 1]
        assert metrics["proportion_seen"] == 0.5

    @pytest.mark.parametrize("score", [{"mean_entropy": 1}, {"mean_value_l1": 1, "max_valeu": 1}])
    def test_a_missing_or_misspelt_key_is_refused(self, score):
        plr = PrioritizedLevelReplay(1)
        with pytest.raises(ValueError, match="key"):
            plr.update_task_score(0, score)
        assert plr.metrics()["proportion_seen"] == 0

    def test_worked_staleness(self):
        plr = scored((0.2, 0.8, 0.5), temperature=1)
        plr.load_state_dict(plr.state_dict() | {"staleness": [3, 0, 1]})
        assert plr.task_weights() == close([0.238636, 0.490909, 0.270455])
        expected = np.array([4, 1, 2])
        expected[plr.sample()] = 0
        assert plr.metrics()["task_staleness"].tolist() == expected.tolist()

    @pytest.mark.parametrize(
        ("options", "expected"),
        [
            ({"rho": 0.5, "replay_schedule": "fixed"}, (0.333333, 0.166667, 0.25, 0.25)),
            ({"rho": 0.5, "replay_schedule": "fixed", "replay_prob": 0.9}, (0.6, 0.3, 0.05, 0.05)),
            ({"rho": 0.5, "replay_prob": 0.9}, (0.333333, 0.166667, 0.25, 0.25)),
            ({"rho": 0.5, "score_transform": "eps_greedy"}, (0.4875, 0.0125, 0.25, 0.25)),
            ({"rho": 0.6}, (0, 0, 0.5, 0.5)),
        ],
    )
    def test_unseen_tasks(self, options, expected):
        plr = scored((0.8, 0.2), 4, temperature=1, staleness_coef=0, **options)
        assert plr.task_weights() == close(expected)

    def test_unseen_tasks_take_no_rank_from_negative_scores(self):
        plr = scored((-1, -2), 4, temperature=1, staleness_coef=0, rho=0)
        assert plr.task_weights() == close([0.333333, 0.166667, 0.25, 0.25])
        assert PrioritizedLevelReplay(3, rho=0).task_weights() == close(THIRDS)

    def test_loading_the_greedy_transform_draws_nothing(self):
        a, b = (scored((1, 1, 0), score_transform="max", seed=seed) for seed in (0, 1))
        b.load_state_dict(a.state_dict())
        assert [a.sample() for _ in range(30)] == [b.sample() for _ in range(30)]


class Writer(dict):
    def add_scalar(self, name, value, step):
        self[name.removeprefix("curriculum/")] = value
        assert step == 7
        assert name.startswith("curriculum/")


def reported(curriculum):
    CurriculumObserver(curriculum).report(writer := Writer(), 7)
    return writer


class TestObserver:
    def test_worked_entropy_and_metrics(self):
        values = reported(scored((1,), 3, rho=0, replay_schedule="fixed"))
        assert values["entropy"] == close(1.039721)
        assert values["nonzero_probability_tasks"] == 3
        assert [values["proportion_seen"], values["mean_task_scores"]] == close([1 / 3, 1 / 3])
        assert "mean_task_return" not in values

    def test_a_true_mean_of_zero_is_logged(self):
        assert reported(fed(SequentialCurriculum(3), [(0,)])) == {
            "entropy": 0,
            "nonzero_probability_tasks": 1,
            "mean_task_return": 0,
            "stage": 0,
        }

    def test_none_reports_nothing(self):
        assert reported(None) == {}


class TestFiles:
    @every_strategy
    def test_a_restored_curriculum_makes_the_same_draws(self, strategy, tmp_path):
        options = {"interestingness": {0: {1: False}}} if strategy == "omni" else {}
        original = make_curriculum(9, strategy, seed=0, **options)
        practise(original, 6)
        save_curriculum_state(tmp_path / "c.json", original)
        assert None in json.loads((tmp_path / "c.json").read_text())["returns"]
        assert os.listdir(tmp_path) == ["c.json"]
        restored = make_curriculum(**curriculum_recipe(original))
        assert load_curriculum_state(tmp_path / "c.json", restored) is True
        assert practise(restored, 60) == practise(original, 60)

    def test_no_file_is_no_error(self, tmp_path):
        assert load_curriculum_state(tmp_path / "none.json", UniformCurriculum(2)) is False

    @pytest.mark.parametrize(
        "damage",
        [
            lambda text: text[:-9],
            lambda text: "[]",
            lambda text: text.replace('"version": 1', '"version": 2'),
            lambda text: text.replace("PrioritizedLevelReplay", "UniformCurriculum"),
            lambda text: text.replace('"rho": 1.0', '"rho": 0.5'),
            lambda text: text.replace('"tasks": [0, 1]', '"tasks": [1, 0]'),
            lambda text: text.replace('"staleness": [0, 0]', '"staleness": [0, -1]'),
            lambda text: text.replace('"staleness": [0, 0]', '"staleness": [0]'),
            lambda text: text.replace('"staleness": ', '"other": '),
            lambda text: text.replace("0.75", "NaN"),
        ],
    )
    def test_a_bad_file_is_refused_whole(self, damage, tmp_path):
        path = tmp_path / "c.json"
        save_curriculum_state(path, fed(scored((0.25, 0.75)), [(3,)]))
        path.write_text(damage(path.read_text()))
        target = PrioritizedLevelReplay(2)
        before = target.state_dict()
        with pytest.raises(FileFormatError, match=r"c\.json"):
            load_curriculum_state(path, target)
        assert target.state_dict() == before

    def test_a_file_of_the_first_release_opens(self):
        plr = PrioritizedLevelReplay(3, temperature=1, tasks=["easy", "medium", "hard"])
        assert load_curriculum_state(Path(__file__).parents[1] / "data/curriculum-v1.json", plr)
        assert plr.task_scores() == close([0.2, 0.8, 0.5])
        np.testing.assert_array_equal(plr.task_returns(), [1, np.nan, np.nan])


class TestSharing:
    def test_spawned_processes_share_one_stream_and_one_state(self):
        context = multiprocessing.get_context("spawn")
        shared, queue = UniformCurriculum(1000, seed=3), context.Queue()
        children = [
            context.Process(target=draw_and_report, args=(shared, 50, queue)) for _ in range(2)
        ]
        for child in children:
            child.start()
        drawn = [queue.get(timeout=120) for _ in children]
        for child in children:
            child.join()
        alone = UniformCurriculum(1000, seed=3)
        assert sorted(drawn[0] + drawn[1]) == sorted(alone.sample() for _ in range(100))
        assert shared.task_episodes().sum() == 100
        assert shared.sample() == alone.sample()

    def test_a_spawned_pools_tasks_share_one_stream_and_one_state(self):
        shared, alone = UniformCurriculum(1000, seed=3), UniformCurriculum(1000, seed=3)
        expected = [alone.sample() for _ in range(40)]
        with multiprocessing.get_context("spawn").Pool(2) as pool:
            drawn = pool.map(draw_ten, [shared] * 4, chunksize=1)
            let_go = pool.apply_async(draw_ten, [UniformCurriculum(1000, seed=3)])
            assert let_go.get(timeout=60) == expected[:10]
            made_there = pool.apply(UniformCurriculum, (1000, 3))
        assert sorted(np.ravel(drawn)) == sorted(expected)
        assert made_there.sample() == expected[0]
        copy.deepcopy(shared).update(0, 1.0)
        assert shared.task_episodes().sum() == 40

    def test_threads_lose_no_update(self):
        curriculum = PrioritizedLevelReplay(3).share()
        threads = [threading.Thread(target=practise, args=(curriculum, 100)) for _ in range(4)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        assert curriculum.metrics()["task_score_steps"].sum() == 800

    def test_an_ordinary_copy_is_independent(self):
        original = UniformCurriculum(2)
        copy.deepcopy(original).update(0, 1.0)
        assert original.task_episodes().sum() == 0
