import numpy as np
import pytest

import fragile_plan as fp
from tests.tiny_worlds import Line, Scripted


def shares(sampler):
    return np.bincount(sampler.sample(5000, np.random.default_rng(0))) / 5000


def test_each_sampler_has_its_distribution():
    assert shares(fp.ConstantDt(2)).tolist() == [0, 0, 1]
    np.testing.assert_allclose(shares(fp.UniformDt(2, 5)), [0, 0, *[0.25] * 4], atol=0.025)
    bell = fp.GaussianDt(1, 3, loc_dt=2, scale_dt=1)
    np.testing.assert_allclose(shares(bell), [0, 0.3085, 0.3829, 0.3085], atol=0.025)
    assert shares(fp.GaussianDt(1, 1)).tolist() == [0, 1]


@pytest.mark.parametrize(
    ("kind", "arguments", "message"),
    [
        (fp.ConstantDt, (0,), "dt=0"),
        (fp.UniformDt, (0, 2), "min_dt=0"),
        (fp.UniformDt, (3, 2), "max_dt=2: .* at least 3"),
        (fp.GaussianDt, (1, 4, 2, -1), "scale_dt=-1"),
    ],
)
def test_bad_ranges_are_refused(kind, arguments, message):
    with pytest.raises(ValueError, match=message):
        kind(*arguments)


def test_the_option_overrides_the_models_own_dt():
    def dts(**options):
        swarm = fp.Swarm(Line(), Scripted([1], [7]), n_walkers=1, max_epochs=30, seed=0, **options)
        return set(swarm.run().dts)

    assert (dts(), dts(dt=2), dts(dt=fp.UniformDt(2, 4))) == ({7}, {2}, {2, 3, 4})
