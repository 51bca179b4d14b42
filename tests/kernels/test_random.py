import numpy as np

from fragile_plan.kernels.random import below, make_key, normal, random_bits, subkey, uniform

N = 10_000


def test_the_bits_are_those_of_splitmix64():
    # The generator's first outputs from the state 0.
    assert [random_bits(0, i) for i in range(2)] == [0xE220A8397B1DCDAF, 0x6E789E6AA1B965F4]


def test_keys_fit_in_63_bits_and_depend_on_every_part():
    keys = {make_key(*parts) for parts in [(1, 23), (12, 3), (1, 23, 0), (2**70, "a"), (1, "23a")]}
    assert len(keys) == 5
    assert all(0 <= key < 2**63 for key in keys)


def test_streams_are_uniform_and_unrelated():
    key = make_key(0)
    draws = np.array([[uniform(k, i) for i in range(N)] for k in (key, subkey(key, -1), key + 1)])
    assert draws.min() >= 0
    assert draws.max() < 1
    assert np.abs(np.sort(draws) - np.arange(N) / N).max() < 0.02
    correlations = np.corrcoef(np.vstack([draws, np.roll(draws[0], 1)]))
    assert np.abs(correlations - np.eye(4)).max() < 0.04


def test_whole_numbers_are_equally_likely():
    shares = np.bincount([below(1, i, 5) for i in range(N)]) / N
    np.testing.assert_allclose(shares, [0.2] * 5, atol=0.016)


def test_normal_draws_have_the_normal_quantiles():
    quantiles = np.quantile([normal(1, i) for i in range(N)], [0.025, 0.1587, 0.5, 0.8413, 0.975])
    np.testing.assert_allclose(quantiles, [-1.96, -1, 0, 1, 1.96], atol=0.1)
