"""The schema of a report schedule's environment."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from commbench.core.environment import Bits, BudgetEnvironment, SampleCount
from commbench.core.metrics import Metric
from commbench.core.radio import ChannelModelVersion
from commbench.tasks.csi.schema import RATES
from commbench.tasks.image.schema import SnrDb


class ScheduleEnvironment(BudgetEnvironment):
    """Its operating point is the budget of a whole episode."""

    environment_fields = ("channel",)
    codec_fields = ("feedback_codec",)
    metrics = (
        Metric("reward", "Reward", "A slot's mean spectral efficiency, less the price of its bits", decimals=3),
        *RATES,
    )

    task: Literal["schedule"]
    channel: str
    """The CSI environment whose CDL ages."""
    channel_model_version: ChannelModelVersion | None = None
    """The version of TR 38.901. By default, that of `channel`."""
    speed_kmh: tuple[Annotated[float, Field(ge=0, le=500)], Annotated[float, Field(ge=0, le=500)]]
    snr_db: tuple[SnrDb, SnrDb]
    slots: int = Field(ge=1, le=200)
    slot_spacing_ms: float = Field(ge=0.1, le=1_000)
    feedback_codec: str
    report_bits: tuple[Bits, ...] = Field(min_length=1, max_length=8)
    bit_price: float = Field(ge=0)
    """In bit/s/Hz of one slot."""
    train_samples: SampleCount
    validation_samples: SampleCount
    test_samples: SampleCount

    @model_validator(mode="after")
    def _ascending(self) -> Self:
        for name in ("speed_kmh", "snr_db", "report_bits"):
            if list(getattr(self, name)) != sorted(getattr(self, name)):
                raise ValueError(f"{name} must go from the lowest to the highest")
        return self
