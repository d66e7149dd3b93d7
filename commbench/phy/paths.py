"""Paths of Sionna's CDL and system-level models, averaged over one slot."""

import math
from functools import lru_cache
from typing import Any

import torch
from sionna.phy import config
from sionna.phy.channel import gen_single_sector_topology
from sionna.phy.channel.tr38901 import CDL, InH, RMa, UMa, UMi
from torch import Tensor

from commbench.core.errors import CommbenchError
from commbench.core.radio import Downlink
from commbench.phy.coefficients import SlotMeanCoefficients, arrays
from commbench.phy.seeding import ON_CPU, seeded_sionna

SYMBOLS_PER_SLOT = 14
# CsiNet's room: a square with the base station at its centre. The heights are TR 38.901's for an office.
_ROOM_SIDE_M, _BS_HEIGHT_M, _UE_HEIGHT_M = 20, 3, 1
_FLOOR_HEIGHT_M = 3
_SECTOR = math.radians(120)


def _get_model_arguments(link: Downlink) -> dict[str, Any]:
    """Return the keyword arguments that all of Sionna's TR 38.901 models take."""
    return {"direction": "downlink", "spec_version": link.channel_model_version, **ON_CPU}


def _uniform(*shape: int) -> Tensor:
    return torch.rand(shape, generator=config.torch_rng("cpu"))


def _slot(link: Downlink) -> tuple[int, float]:
    """The symbols in a slot, and their rate in Hz."""
    return SYMBOLS_PER_SLOT, SYMBOLS_PER_SLOT * 1e3 * link.subcarrier_spacing_khz / 15


def _plain(gains: Tensor, delays_s: Tensor) -> tuple[Tensor, Tensor]:
    return gains[:, 0, :, 0, :, :, 0], delays_s[:, 0, 0]


@lru_cache(maxsize=8)
def _coefficients(link: Downlink, starts_s: tuple[float, ...] = (0.0,)) -> SlotMeanCoefficients:
    return SlotMeanCoefficients(link, link.model != "cdl", starts_s)


def _one_profile(link: Downlink, profile: str, count: int) -> tuple[Tensor, Tensor]:
    turned: dict[str, Tensor] = {}
    if link.orientations == "random":
        turned["bs_orientation"] = (_uniform(count, 1) - 0.5) * torch.tensor([_SECTOR, 0, 0])
        turned["ut_orientation"] = (_uniform(count, 3) - 0.5) * torch.tensor([2, 1, 1]) * math.pi
    bs, ue = arrays(link)
    spread_s, speed = link.delay_spread_ns[0] * 1e-9, link.speed_m_s
    model = CDL(
        profile,
        spread_s,
        link.carrier_ghz * 1e9,
        ue,
        bs,
        min_speed=speed,
        max_speed=speed,
        **turned,
        **_get_model_arguments(link),
    )
    model._cir_gen = _coefficients(link)
    return _plain(*model(count, *_slot(link)))


def _cdl(link: Downlink, count: int) -> tuple[Tensor, Tensor]:
    if len(link.profile) == 1:
        gains, delays_s = _one_profile(link, link.profile[0], count)
    else:
        choice = (_uniform(count) * len(link.profile)).long()
        gains = torch.zeros(count, *link.channel_shape[:2], 24, dtype=torch.complex64)  # No profile has more paths.
        delays_s = torch.zeros(count, 24)
        for index in choice.unique().tolist():
            rows = choice == index
            own_gains, own_delays_s = _one_profile(link, link.profile[index], int(rows.sum()))
            gains[rows, :, :, : own_gains.shape[-1]], delays_s[rows, : own_gains.shape[-1]] = own_gains, own_delays_s
    if len(link.delay_spread_ns) == 2:  # A CDL's delays are proportional to its spread.
        first, last = link.delay_spread_ns
        delays_s = delays_s * (1 + _uniform(count, 1) * (last / first - 1))
    return gains, delays_s


def scenario(link: Downlink) -> Any:
    """Sionna's system-level model for a link, without path loss or shadowing."""
    bs, ue = arrays(link)
    walls = {"o2i_model": link.wall_loss} if link.model in ("uma", "umi") else {}
    model_class = {"uma": UMa, "umi": UMi, "rma": RMa, "inh": InH}[link.model]
    fading_only = {"enable_pathloss": False, "enable_shadow_fading": False}
    return model_class(
        link.carrier_ghz * 1e9, ut_array=ue, bs_array=bs, **walls, **fading_only, **_get_model_arguments(link)
    )


def _sector(link: Downlink, count: int) -> tuple[Tensor, ...]:
    cell = {"isd": link.site_distance_m, "bs_height": link.mast_height_m, "indoor_probability": link.indoor_share}
    places, site, facing, site_facing, headings, indoor = gen_single_sector_topology(
        count, 1, link.model, min_ut_velocity=1.0, max_ut_velocity=1.0, **cell, **ON_CPU
    )
    if link.floors:  # As in TR 36.873: a building's height, and then one of its floors.
        storeys = torch.randint(link.floors[0], link.floors[1] + 1, (count, 1), generator=config.torch_rng("cpu"))
        places[..., 2] += _FLOOR_HEIGHT_M * (storeys * _uniform(count, 1)).floor() * indoor
    if link.mechanical_tilt_deg is not None:
        site_facing[..., 1] = math.radians(link.mechanical_tilt_deg)
    indoor_speed = link.speed_m_s if link.indoor_speed_kmh is None else link.indoor_speed_kmh / 3.6
    velocities = headings * torch.where(indoor, indoor_speed, link.speed_m_s)[..., None]
    return places, site, facing, site_facing, velocities, indoor


def topology(link: Downlink, count: int) -> tuple[Tensor, ...]:
    """One user and one base station for each sample, as the arguments of `set_topology`."""
    if link.model != "inh":
        return _sector(link, count)
    floor = torch.tensor([1.0, 1, 0])
    ue_places = (_uniform(count, 1, 3) - 0.5) * _ROOM_SIDE_M * floor + _UE_HEIGHT_M * (1 - floor)
    bs_places = (_BS_HEIGHT_M * (1 - floor)).repeat(count, 1, 1)
    heading, level = 2 * math.pi * _uniform(count, 1), torch.zeros(count, 1)
    velocities = link.speed_m_s * torch.stack([heading.cos(), heading.sin(), level], 2)
    ue_orientations, indoor = torch.stack([heading, level, level], 2), torch.ones(count, 1, dtype=torch.bool)
    return ue_places, bs_places, ue_orientations, torch.zeros(count, 1, 3), velocities, indoor


@lru_cache(maxsize=8)
def _fast_scenario(link: Downlink, starts_s: tuple[float, ...] = (0.0,)) -> Any:
    model = scenario(link)
    wavelength = model._cir_sampler._lambda_0  # Its last bit moves the phase of a far user's direct path.
    model._cir_sampler = _coefficients(link, starts_s)
    model._cir_sampler._lambda_0 = wavelength
    return model


def _system_level(link: Downlink, count: int) -> tuple[Tensor, Tensor]:
    model = _fast_scenario(link)
    model.reset_topology()
    model.set_topology(*topology(link, count))
    return _plain(*model(*_slot(link)))


def draw_paths(link: Downlink, count: int, seed: int) -> tuple[Tensor, Tensor]:
    """Slot-mean path gains, complex64 [count, rx, tx, path], and delays in seconds, [count, path]."""
    with seeded_sionna(seed), torch.autocast("cpu", enabled=False):
        gains, delays_s = (_cdl if link.model == "cdl" else _system_level)(link, count)
    return gains.contiguous(), delays_s.contiguous()


def draw_moving_users(
    link: Downlink, starts_s: tuple[float, ...], count: int, seed: int
) -> tuple[Tensor, Tensor, Tensor]:
    """A system-level model's slots at those times: gains [count, slot, rx, tx, path], delays, and who is indoors."""
    with seeded_sionna(seed), torch.autocast("cpu", enabled=False):
        model, users = _fast_scenario(link, starts_s), topology(link, count)
        model.reset_topology()
        model.set_topology(*users)
        gains, delays_s = model(*_slot(link))
    return gains[:, 0, :, 0].movedim(4, 1), delays_s[:, 0, 0], users[-1][:, 0]


def draw_ageing_paths(
    link: Downlink, speed_kmh: tuple[float, float], steps: int, rate_hz: float, count: int, seed: int
) -> tuple[Tensor, Tensor]:
    """One fixed CDL over time: gains [count, step, rx, tx, path], and delays. Each user has a speed and a heading."""
    if link.bs_elements_per_port > 1:
        raise CommbenchError("An ageing CDL channel has one element a port. Leave out bs_elements_per_port.")
    bs, ue = arrays(link)
    speeds = {"min_speed": speed_kmh[0] / 3.6, "max_speed": speed_kmh[1] / 3.6}
    with seeded_sionna(seed), torch.autocast("cpu", enabled=False):
        model = CDL(
            link.profile[0],
            link.delay_spread_ns[0] * 1e-9,
            link.carrier_ghz * 1e9,
            ue,
            bs,
            **speeds,
            **_get_model_arguments(link),
        )
        gains, delays_s = model(count, steps, rate_hz)
    return gains[:, 0, :, 0].movedim(4, 1).contiguous(), delays_s[:, 0, 0]
