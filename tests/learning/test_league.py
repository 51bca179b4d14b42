import numpy as np
import pytest

from fragile_plan.learning import Field, League, Splitter, Stable, Stats
from tests.learning.helpers import assert_same, close


def stable_with(records, n_stabled=8):
    stable = Stable({"w": 0}, n_stabled, 1, seed=0)
    for name, (wins, losses) in enumerate(records):
        if name:
            stable.step({"w": name})
        for result in [1] * wins + [-1] * losses:
            stable.record(name, result)
    return stable


class TestStable:
    def test_worked_example(self):
        stable = stable_with([(8, 2), (2, 8), (0, 0)])
        assert stable.upper_bounds() == close([1.125, 0.625, 1.560660])
        assert stable.distribution() == close([0.339811, 0.188784, 0.471405])
        draws = [stable.draw() for _ in range(1500)]
        assert all(params == {"w": name} for name, params in draws)
        shares = np.bincount([name for name, _ in draws]) / 1500
        assert shares == pytest.approx(stable.distribution(), abs=0.04)

    def test_a_draw_is_half_a_win_and_half_a_loss(self):
        stable = stable_with([(1, 1), (0, 0), (0, 0)])
        stable.record(1, 0), stable.record(1, 0)
        first, second, untried = stable.upper_bounds()
        assert first == second < untried

    def test_the_weakest_goes_and_its_replacement_starts_like_any_other(self):
        stable = stable_with([(8, 2), (2, 8), (2, 8)], n_stabled=3)
        stable.step({"w": 3})
        stable.record(1, 1)
        assert stable.names == [0, 2, 3]
        assert stable.upper_bounds() == close([1.125, 0.625, 1.560660])

    def test_copies_come_on_the_interval_and_alias_nothing(self):
        live = {"w": np.zeros(1)}
        stable = Stable(live, 8, 3, seed=0)
        for _ in range(7):
            live["w"] += 1
            stable.step(live)
        assert stable.names == [0, 3, 6]
        for _ in range(20):
            name, params = stable.draw()
            assert params["w"] == name
            params["w"] += 1

    def test_copies_of_a_module_alias_nothing(self):
        torch = pytest.importorskip("torch")
        module = torch.nn.LayerNorm(1)
        stable = Stable(module)
        module.weight.data += 1
        assert stable.draw()[1]["weight"] == 1


class TestSplitter:
    def test_worked_example(self):
        assert Splitter(40, 4, 0.75).slots.tolist() == [-1] * 32 + [0, 0, 1, 1, 2, 2, 3, 3]

    @pytest.mark.parametrize(
        ("n_envs", "n_fielded", "n_prime"), [(43, 4, 35), (9, 4, 9), (9, 0, 9)]
    )
    def test_environments_need_not_divide_evenly(self, n_envs, n_fielded, n_prime):
        splitter = Splitter(n_envs, n_fielded, 0.75)
        assert (splitter.n_prime, len(splitter.slots)) == (n_prime, n_envs)

    def test_rows_reach_their_network_and_keep_their_order(self):
        networks = [lambda x, k=k: (x, np.full(len(x), k)) for k in (9, 0, 1)]
        rows, owners = Splitter(7, 2, 0.4).route(networks[0], networks[1:], np.arange(7))
        assert (rows.tolist(), owners.tolist()) == (list(range(7)), [9, 9, 9, 0, 0, 1, 1])


def test_worked_field():
    field = Field(4)
    due = [[game for game in range(1, 21) if field.record(slot, 4)] for slot in range(4)]
    assert due == [[6, 12, 18], [8, 16], [9, 18], [10, 20]]
    lone = Field(1)
    assert [lone.record(0, 2) for _ in range(3)] == [False, False, True]
    assert not any(lone.record(0, 0) for _ in range(9))


class TestLeague:
    def test_a_game_under_way_keeps_its_opponent_even_once_evicted(self):
        league = League({"w": 0}, 4, 1, n_stabled=1, prime_frac=0.5, stable_interval=1, seed=0)
        league.step({"w": 1})
        for _ in range(3):
            league.record(2, 1)
        assert [league.opponent(env) for env in range(4)] == [None, None, 1, 0]
        assert league.params(0) == {"w": 0}
        league.record(3, -1)
        assert league.stable.upper_bounds() == close([1.560660])
        league.record(3, -1)
        assert league.opponent(3) == 1
        assert league.stable.upper_bounds() < 1.2

    def test_worked_ages_are_logged_at_every_step(self):
        league = League({}, 8, 2, seed=0, stats=(stats := Stats()))
        for _ in range(99):
            league.step({})
        state = league.state_dict() | {"fielded": [32, 96], "in_play": {0: {}, 32: {}, 96: {}}}
        league.load_state_dict(state)
        for step in (100, 101):
            stats.snapshot(), league.step({})
            values = stats.snapshot()
            assert values["league-field.latest"] == step - 96
            assert values["league-field.oldest"] == step - 32
        ages = [values[f"league-quantiles.{percent}"] for percent in range(0, 101, 10)]
        assert ages == [5, 5, 5, 37, 37, 37, 69, 69, 101, 101, 101]

    def test_a_restored_league_makes_the_same_draws(self):
        def play(league):
            for game in range(90):
                league.step({"w": game}), league.record(game % 8, game % 3 - 1)
            return league.state_dict()

        original, restored = (League({}, 8, 2, 5, 0.5, 4, seed=seed) for seed in (0, 1))
        restored.load_state_dict(play(original))
        assert_same(play(restored), play(original))

    def test_bad_input_changes_nothing(self):
        league = League({}, 8, 2)
        before = league.state_dict()
        with pytest.raises(IndexError):
            league.record(-1, 1)
        with pytest.raises(ValueError, match="result"):
            league.record(7, 0.5)
        other = League({}, 8, 2)
        other.step({})
        with pytest.raises(ValueError, match="damaged"):
            league.load_state_dict(other.state_dict() | {"in_play": {}})
        assert_same(league.state_dict(), before)
