"""The schema of an image transmission environment."""

from fractions import Fraction
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field, field_validator, model_validator

from commbench.core.environment import Bits, Environment
from commbench.core.errors import CommbenchError
from commbench.core.metrics import Axis, Metric
from commbench.core.parsing import Lowercase, OneOrSeveral
from commbench.core.radio import ChannelModelVersion

MAX_IMAGE_SIDE = 8_192
SNR_RANGE_DB = (-40, 80)
PUBLISHED_SETS = ("cifar10", "kodak")

SnrDb = Annotated[float, Field(ge=SNR_RANGE_DB[0], le=SNR_RANGE_DB[1])]
Side = Annotated[int, Field(ge=11, le=MAX_IMAGE_SIDE)]  # SSIM's window is 11 pixels wide.


def published_name(text: str) -> str:
    """A data set's name however it is spelt, such as CIFAR-10; any other text as it is."""
    name = text.strip().lower().replace("-", "").replace("_", "")
    return name if name in PUBLISHED_SETS else text


class ImageLinkEnvironment(Environment):
    """Images, and what they may spend on any link."""

    axis = Axis("snr_db", "SNR (dB)", "dB")
    metrics: ClassVar[tuple[Metric, ...]] = (
        Metric("psnr_db", "PSNR (dB)", "The mean of each image's peak signal-to-noise ratio", scale="in db"),
        Metric("psnr_pooled_db", "Pooled PSNR (dB)", "The PSNR of the mean squared error", "pixel_mse", "minus db"),
        Metric("ssim", "SSIM", "Structural similarity. 1 is exact", decimals=4),
        Metric("ms_ssim", "MS-SSIM", "Structural similarity over five scales", decimals=4),
    )
    path_fields: ClassVar[tuple[str, ...]] = ("images", "train_images")

    bandwidth_ratio: Fraction
    """Channel uses over source values."""
    snr_db: Annotated[tuple[SnrDb, ...], OneOrSeveral] = Field(min_length=1)
    train_snr_db: tuple[SnrDb, SnrDb] = (0.0, 22.0)

    images: str
    """The test images: a published set's name, or a folder."""
    image_size: tuple[Side, Side] | None = None
    """(height, width) of the centre crop of a folder's images."""
    test_draws: int = Field(default=1, ge=1, le=1_000)
    """Channels per test image."""
    train_images: str = "cifar10"
    train_crop: Side = 32
    """The side of the square crops that a folder gives for training."""

    @classmethod
    def is_path(cls, key: str, text: str) -> bool:
        return super().is_path(key, text) and published_name(text) not in PUBLISHED_SETS

    @field_validator("images", "train_images")
    @classmethod
    def _set_name(cls, value: str) -> str:
        return published_name(value)

    @field_validator("bandwidth_ratio", mode="before")
    @classmethod
    def _ratio(cls, value: Any) -> Fraction:
        try:
            ratio = Fraction(str(value).replace(" ", ""))
        except (ValueError, ZeroDivisionError):
            raise ValueError('write it as a fraction in quotes, such as "1/12", or as a decimal') from None
        if not 0 < ratio <= 4:
            raise ValueError("it is channel uses over source values, and must be above 0 and at most 4")
        return ratio

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.train_snr_db[0] > self.train_snr_db[1]:
            raise ValueError("train_snr_db is [lowest, highest]")
        if self.image_size and self.images in PUBLISHED_SETS:
            raise ValueError(f"image_size crops a folder's images, and {self.images} has a size of its own")
        if self.train_images == "kodak":
            raise ValueError("kodak is a test set, so it cannot be train_images")
        return self

    def check_point(self, point: float) -> float:
        if not SNR_RANGE_DB[0] <= point <= SNR_RANGE_DB[1]:
            raise CommbenchError(f"snr_db is {point}. It must be from {SNR_RANGE_DB[0]} to {SNR_RANGE_DB[1]}.")
        return float(point)

    @property
    def points(self) -> tuple[float, ...]:
        return tuple(sorted(set(self.snr_db)))


class ImageEnvironment(ImageLinkEnvironment):
    task: Literal["image"]
    num_tx: int = Field(ge=1, le=64)
    num_rx: int = Field(ge=1, le=64)
    fading: Annotated[Literal["rayleigh", "none"], Lowercase]

    transmitter_error_db: float | None = None
    """How far the error of that end's channel estimate is below the channel. By default there is none."""
    receiver_error_db: float | None = None
    estimation_errors: Annotated[Literal["independent", "shared"], Lowercase] = "independent"

    @field_validator("transmitter_error_db", "receiver_error_db")
    @classmethod
    def _below_the_channel(cls, value: float | None) -> float | None:
        if value is not None and value < 0:
            raise ValueError(f"it is in dB below the channel, so write {-value:g} for an error that much weaker")
        return value


class CDLImageEnvironment(ImageLinkEnvironment):
    entry_fields = ("feedback_codec", "feedback_bits", "feedback_weights")
    codec_fields, weights_fields, environment_fields = ("feedback_codec",), ("feedback_weights",), ("channel",)
    contested = (Axis("feedback_bits", "Feedback bits", "bits"),)
    metrics = (
        *ImageLinkEnvironment.metrics,
        Metric(
            "feedback_nmse_db",
            "Feedback NMSE (dB)",
            "The error of what the transmitter knows of the channel",
            "feedback_nmse",
            "db",
            higher_is_better=False,
        ),
    )

    task: Literal["cdl-image"]
    channel: str
    """The CSI environment that the channels come from."""
    channel_model_version: ChannelModelVersion | None = None
    """The version of TR 38.901. By default, that of `channel`."""
    feedback_codec: str
    """A CSI codec, or "none" or "perfect"."""
    feedback_bits: Bits
    feedback_weights: str | None = None
