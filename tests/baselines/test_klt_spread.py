import pytest
import torch
from commbench_baselines.klt.model import KLT
from commbench_baselines.klt_spread.model import SpreadKLT

import commbench
from commbench.core.devices import seeded
from commbench.nn import relative_error


def error_db(codec_class, spec, draw):
    codec = codec_class(spec, 128, delay_vectors=1)
    with seeded(0):
        codec.fit([draw(4_000)])
        h = draw(500)
    return 10 * relative_error(h[None], codec.decode(codec.encode(h))[None]).log10()


@pytest.mark.parametrize(("sparse", "least_gain_db"), [(True, 6), (False, -0.3)])
def test_spreading_wins_on_sparse_channels_and_costs_little_on_gaussian_ones(sparse, least_gain_db, small_cdl):
    spec = small_cdl.spec
    antennas = spec.shape[0] * spec.shape[1]

    def draw(count):
        one_antenna = torch.eye(antennas)[torch.randint(antennas, (count,))]
        gains = one_antenna * torch.sgn(torch.randn(count, 1, dtype=torch.cfloat))
        gains = gains if sparse else torch.randn_like(gains)
        return (gains * torch.linspace(1, 0.6, antennas)).view(count, *spec.shape[:2], 1).expand(count, *spec.shape)

    assert error_db(KLT, spec, draw) - error_db(SpreadKLT, spec, draw) > least_gain_db


def test_a_band_without_width_is_refused(small_cdl):
    with pytest.raises(commbench.CommbenchError, match="band_db is 0"):
        SpreadKLT(small_cdl.spec, 36, band_db=0)
