"""Blocks for codec authors."""

from commbench.nn.attention import AttentionGate
from commbench.nn.bits import nested_signs, pack_floats, pack_integers, unpack_floats, unpack_integers
from commbench.nn.coding import coded_modulation
from commbench.nn.delay import from_angular_delay, from_delay, to_angular_delay, to_delay
from commbench.nn.mimo import (
    apply_matrices,
    dominant_eigenpair,
    lmmse,
    normalise_power,
    subchannel_snr,
    svd_precoder,
    water_filling,
)
from commbench.nn.scalar_quantisers import allocate_bits, lloyd_max
from commbench.nn.similarity import align_phases, power, relative_error, squared_cosine, unit_phase
from commbench.nn.space_time import SpaceTimeCode
from commbench.nn.vector_quantiser import FusedQuantiser
from commbench.nn.window import AngularDelayWindow

__all__ = [
    "AngularDelayWindow",
    "AttentionGate",
    "FusedQuantiser",
    "SpaceTimeCode",
    "align_phases",
    "allocate_bits",
    "apply_matrices",
    "coded_modulation",
    "dominant_eigenpair",
    "from_angular_delay",
    "from_delay",
    "lloyd_max",
    "lmmse",
    "nested_signs",
    "normalise_power",
    "pack_floats",
    "pack_integers",
    "power",
    "relative_error",
    "squared_cosine",
    "subchannel_snr",
    "svd_precoder",
    "to_angular_delay",
    "to_delay",
    "unit_phase",
    "unpack_floats",
    "unpack_integers",
    "water_filling",
]
