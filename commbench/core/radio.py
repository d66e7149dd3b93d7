"""The schema of a 3GPP TR 38.901 downlink, from base station (bs) to user equipment (ue)."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from commbench.core.parsing import Lowercase, OneOrSeveral, Schema

_LIGHT_M_S = 299_792_458
MAX_ANTENNA_PAIRS = 1_024
MAX_CHANNEL_ENTRIES = 1 << 20
# Fields that only some models have.
_MODEL_FIELDS = {
    "profile": ("cdl",),
    "delay_spread_ns": ("cdl",),
    "orientations": ("cdl",),
    "indoor_share": ("uma", "umi", "rma"),
    "wall_loss": ("uma", "umi"),
    "floors": ("uma", "umi"),
    "indoor_speed_kmh": ("uma", "umi", "rma"),
    "mechanical_tilt_deg": ("uma", "umi", "rma"),
    "site_distance_m": ("uma", "umi", "rma"),
    "mast_height_m": ("uma", "umi", "rma"),
}


def _polarisation(value: Any) -> str:
    text = str(value).strip()
    return text.upper() if text.upper() in ("V", "H", "VH") else text.lower()


def _profile_letter(value: Any) -> str:
    return str(value).strip().upper().removeprefix("CDL").lstrip("-_ ")


def _normalize_version(value: Any) -> str:
    """Accept a version as a number, as TOML reads 16.1, or as 3GPP writes it, V16.1.0."""
    return str(value).strip().upper().removeprefix("V").removesuffix(".0")


def _nanoseconds(value: float) -> float:
    if value < 1:
        raise ValueError("the unit is nanoseconds, not seconds, and the least is 1")
    return value


ChannelModelVersion = Annotated[Literal["19.2", "16.1"], BeforeValidator(_normalize_version)]
Polarisation = Annotated[Literal["V", "H", "VH", "cross"], BeforeValidator(_polarisation)]
Pattern = Annotated[Literal["omni", "38.901"], Lowercase]
Elements = Annotated[int, Field(ge=1, le=256)]
Profile = Annotated[Literal["A", "B", "C", "D", "E"], BeforeValidator(_profile_letter)]
Speed = Annotated[float, Field(ge=0, le=500)]
Spacing = Annotated[float, Field(gt=0, le=16)]
Floors = Annotated[int, Field(ge=1, le=8)]  # TR 38.901's users are at most 22.5 m up.
DelaySpread = Annotated[float, Field(le=100_000), AfterValidator(_nanoseconds)]


def polarisations(kind: str) -> int:
    return 1 if kind in ("V", "H") else 2


def inherited_link(values: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """`values` without the fields that `changes` make meaningless: another model's, or another way to give a speed."""
    dropped = {"speed_kmh", "indoor_speed_kmh"} if "doppler_hz" in changes else set()
    dropped |= {"doppler_hz"} if "speed_kmh" in changes else set()
    model = str(changes.get("model", "")).strip().lower()
    if model and model != values.get("model", "cdl"):
        dropped |= {name for name, models in _MODEL_FIELDS.items() if model not in models}
        dropped |= {"site_distance_m", "mast_height_m"}  # One scenario's cell does not suit another.
    return {key: value for key, value in values.items() if key not in dropped}


class Downlink(Schema):
    model: Annotated[Literal["cdl", "uma", "umi", "rma", "inh"], Lowercase] = "cdl"
    channel_model_version: ChannelModelVersion = "19.2"
    """The version of TR 38.901 whose parameter tables the channels are drawn from."""
    profile: Annotated[tuple[Profile, ...], OneOrSeveral] = ()
    """One CDL profile, or several to draw from."""
    delay_spread_ns: Annotated[tuple[DelaySpread, ...], OneOrSeveral] = Field(default=(), max_length=2)
    """One value, or the ends of a uniform range."""
    orientations: Annotated[Literal["fixed", "random"], Lowercase] = "fixed"
    indoor_share: float = Field(default=0.8, ge=0, le=1)
    wall_loss: Annotated[Literal["low", "high"], Lowercase] = "low"
    floors: tuple[Floors, Floors] | None = None
    """The fewest and the most floors of a building, each 3 m high. By default every user is on the ground."""
    site_distance_m: float | None = Field(default=None, ge=100, le=10_000)
    mast_height_m: float | None = Field(default=None, ge=10, le=150)
    mechanical_tilt_deg: float | None = Field(default=None, ge=-90, le=90)
    """Below the horizon. By default the panel faces the middle of its sector."""

    doppler_hz: float | None = Field(default=None, ge=0, le=5_000)
    speed_kmh: Speed | None = None
    """In place of `doppler_hz`."""
    indoor_speed_kmh: Speed | None = None
    """By default, indoor users move as the others do."""
    carrier_ghz: float = Field(ge=0.5, le=100)
    subcarriers: int = Field(ge=1, le=16_384)
    subcarrier_spacing_khz: float = Field(ge=1, le=10_000)
    bs_rows: Elements
    bs_columns: Elements
    bs_polarisation: Polarisation
    bs_pattern: Pattern
    bs_row_spacing: Spacing = 0.5
    """Between elements, in wavelengths."""
    bs_column_spacing: Spacing = 0.5
    bs_elements_per_port: int = Field(default=1, ge=1, le=32)
    """Neighbours in a column. `bs_rows` counts ports, so a column has that many times as many elements."""
    bs_port_zenith_deg: float = Field(default=90, ge=0, le=180)
    """Where a port's elements are steered, from the panel's zenith."""
    ue_rows: Elements
    ue_columns: Elements
    ue_polarisation: Polarisation
    ue_pattern: Pattern

    @model_validator(mode="after")
    def _possible(self) -> Self:
        for name, models in _MODEL_FIELDS.items():
            if self.model not in models and getattr(self, name) != Downlink.model_fields[name].default:
                raise ValueError(f"{name} applies to the model {' or '.join(models)}, and this one is {self.model}")
        if self.model == "cdl" and not (self.profile and self.delay_spread_ns):
            raise ValueError("the cdl model needs a profile and a delay_spread_ns")
        if (self.doppler_hz is None) == (self.speed_kmh is None):
            raise ValueError("give the users' speed as doppler_hz or as speed_kmh, and not as both")
        if self.floors and self.floors[0] > self.floors[1]:
            raise ValueError("floors is [fewest, most]")
        rx, tx, subcarriers = self.channel_shape
        if rx * tx > MAX_ANTENNA_PAIRS or rx * tx * subcarriers > MAX_CHANNEL_ENTRIES:
            raise ValueError(
                f"a channel of {rx} × {tx} antennas and {subcarriers} subcarriers is past the limit of "
                f"{MAX_ANTENNA_PAIRS:,} antenna pairs and {MAX_CHANNEL_ENTRIES:,} entries"
            )
        return self

    @property
    def speed_m_s(self) -> float:
        if self.speed_kmh is not None:
            return self.speed_kmh / 3.6
        return (self.doppler_hz or 0) * _LIGHT_M_S / (self.carrier_ghz * 1e9)

    @property
    def ports(self) -> tuple[int, int, int]:
        """The base station's (polarisations, columns, rows), from the slowest index of a port to the fastest."""
        return polarisations(self.bs_polarisation), self.bs_columns, self.bs_rows

    @property
    def channel_shape(self) -> tuple[int, int, int]:
        """(rx, tx, subcarriers)"""
        rx = self.ue_rows * self.ue_columns * polarisations(self.ue_polarisation)
        return rx, self.bs_rows * self.bs_columns * polarisations(self.bs_polarisation), self.subcarriers
