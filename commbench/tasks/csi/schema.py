"""The schemas of the CSI feedback environments."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from commbench.core.environment import BudgetEnvironment, SampleCount
from commbench.core.metrics import Metric
from commbench.core.radio import Downlink, inherited_link

RESOURCE_BLOCK = 12  # subcarriers
NMSE = Metric(
    "nmse_db",
    "NMSE (dB)",
    "The error's energy over the channel's, averaged over the samples",
    "nmse",
    "db",
    higher_is_better=False,
)
RHO = Metric("rho", "rho", "The cosine between the true and the reconstructed vector", decimals=4)
SGCS = Metric(
    "sgcs", "SGCS", "The squared cosine between the true and the reconstructed vector. 1 is exact", decimals=4
)
LAYERS = tuple(replace(SGCS, name=f"sgcs_layer{n}", label=f"SGCS, layer {n}", partial=n > 1) for n in range(1, 5))
RATES = (
    Metric("spectral_efficiency", "bit/s/Hz", "The rate of one stream, beamformed on what was reported", decimals=3),
    Metric("spectral_efficiency_perfect", "bit/s/Hz, perfect CSI", "That rate with the true channel", decimals=3),
)
SUM_RATE = Metric(
    "sum_rate",
    "Sum rate (bit/s/Hz)",
    "Of eight users who share the band, under zero-forcing from their reports",
    partial=True,
)
SUM_RATES = (
    SUM_RATE,
    replace(SUM_RATE, name="sum_rate_perfect", label="Sum rate, perfect CSI", description="That with exact vectors"),
)


def subband_width(columns: int, subbands: int) -> int | None:
    """How many of `columns` make a subband. As in TS 38.214 §5.2.1.4, the last may be short; none may be empty."""
    width = -(-columns // subbands)
    return width if width * (subbands - 1) < columns else None


class FeedbackEnvironment(BudgetEnvironment):
    estimation_snr_db: float | None = Field(default=None, ge=-40, le=120)
    """Each sample's power over that of the white noise on the encoder's input. By default there is none."""
    bit_error_rate: float = Field(default=0, ge=0, le=0.5)


class GeneratedEnvironment(FeedbackEnvironment, Downlink):
    train_samples: SampleCount
    validation_samples: SampleCount
    test_samples: SampleCount

    @classmethod
    def inherited(cls, values: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
        return inherited_link(super().inherited(values, changes), changes)

    @property
    def downlink(self) -> Downlink:
        return Downlink(**self.model_dump(include=set(Downlink.model_fields)))


class CSIEnvironment(GeneratedEnvironment):
    metrics = (NMSE, RHO, SGCS, *RATES)

    task: Literal["csi"]
    delay_taps: int = Field(ge=1)
    unit_power: bool = False
    """Whether each sample is scaled to a mean |h|² of 1."""

    @model_validator(mode="after")
    def _window_fits(self) -> Self:
        if self.delay_taps > self.subcarriers:
            raise ValueError(f"delay_taps ({self.delay_taps}) cannot exceed subcarriers ({self.subcarriers})")
        return self


class SubbandEnvironment(GeneratedEnvironment):
    subbands: int = Field(ge=1)

    @model_validator(mode="after")
    def _subbands_exist(self) -> Self:
        if self.subcarriers % RESOURCE_BLOCK or not subband_width(self.subcarriers // RESOURCE_BLOCK, self.subbands):
            raise ValueError(
                f"subcarriers must be whole blocks of {RESOURCE_BLOCK} that make {self.subbands} subbands of one "
                "size, of which only the last may be short"
            )
        return self


class EigenvectorEnvironment(SubbandEnvironment):
    metrics = (SGCS, RHO, *LAYERS, *SUM_RATES)
    entry_fields = ("per_layer",)
    incidental_fields = (*GeneratedEnvironment.incidental_fields, "sum_rate_users", "sum_rate_snr_db")

    task: Literal["eigenvectors"]
    layers: int = Field(ge=1, le=4)
    per_layer: bool = False
    """Whether a codec gets each layer as a sample of rank 1, with an equal share of the bits."""
    sum_rate_users: int = Field(default=8, ge=1, le=64)
    sum_rate_snr_db: float = Field(default=10, ge=-40, le=60)

    def metric(self, name: str) -> Metric | None:
        found = super().metric(name)
        return replace(found, group=self.sum_rate_users) if found and found in SUM_RATES else found

    @model_validator(mode="after")
    def _layers_exist(self) -> Self:
        if self.layers > min(self.channel_shape[:2]):
            raise ValueError(f"layers ({self.layers}) cannot exceed the antennas at either end")
        return self


class Cost2100Environment(FeedbackEnvironment):
    metrics = (NMSE, RHO)

    task: Literal["cost2100"]
    scenario: Literal["indoor", "outdoor"]
