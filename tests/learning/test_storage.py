import inspect
import math
import pickle
import threading

import numpy as np
import pytest

from fragile_plan.learning import CentralActorStorage
from tests.learning.helpers import assert_same


def test_parameters_are_versioned_copies():
    params = {"w": np.zeros(1)}
    storage = CentralActorStorage(params)
    params["w"] += 1
    assert_same(storage.get_params(), (0, {"w": [0]}))
    assert storage.set_params(params) == 1
    params["w"] += 1
    storage.get_params()[1]["w"] += 5
    assert_same(storage.get_params(newer_than=0), (1, {"w": [1]}))
    assert storage.get_params(newer_than=1) is None


def test_worked_logs_are_cleared_by_reading():
    storage = CentralActorStorage({})
    storage.store_experience(10, 1, 1, 0.6), storage.store_experience(20, 3, 0.5, 0.2)
    storage.add_test_score(1), storage.add_test_score(-1)
    means = {"reward": 2, "episode_len": 15, "temperature": 0.75, "visit_entropy": 0.4}
    assert storage.get_actors_log() == pytest.approx(means)
    assert storage.get_actors_log() == dict.fromkeys(means)
    assert [storage.get_test_scores_log(), storage.get_test_scores_log()] == [0, None]


def test_threads_lose_nothing_and_unread_logs_take_no_room():
    storage = CentralActorStorage({})

    def work():
        for _ in range(500):
            storage.increment_total_training_steps(), storage.store_experience(1, 2, 0, 0)

    assert storage.get_total_training_steps() == 0
    threads = [threading.Thread(target=work) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert storage.get_total_training_steps() == 2000
    assert len(pickle.dumps(storage.state_dict())) < 300
    restored = CentralActorStorage(None)
    restored.load_state_dict(storage.state_dict())
    assert restored.get_actors_log()["reward"] == 2


@pytest.mark.parametrize(
    "episode", [(0, 1, 1, 1), (1, math.nan, 1, 1), (1, 1, -1, 1), (1, 1, 1, "x")]
)
def test_a_bad_episode_changes_nothing(episode):
    storage = CentralActorStorage({})
    with pytest.raises(ValueError, match="use a"):
        storage.store_experience(*episode)
    assert_same(storage.state_dict(), CentralActorStorage({}).state_dict())


def test_no_attribute_hides_a_method_and_annotations_tell_the_truth():
    assert not set(vars(CentralActorStorage({}))) & set(dir(CentralActorStorage))
    promised = inspect.signature(CentralActorStorage.get_test_scores_log).return_annotation
    assert promised == float | None
