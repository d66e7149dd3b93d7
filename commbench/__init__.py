"""The benchmark for learned wireless codecs.

Names load on first use, so importing the package loads neither torch, Sionna nor pandas.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from commbench.gym.registration import register_environments

if TYPE_CHECKING:
    from commbench.core.codec import Codec as Codec
    from commbench.core.codec import Reference as Reference
    from commbench.core.errors import CommbenchError as CommbenchError
    from commbench.core.errors import RuleViolation as RuleViolation
    from commbench.core.task import Task as Task
    from commbench.gym.agent import CodecAgent as CodecAgent
    from commbench.harness.checks import check as check
    from commbench.harness.evaluation import evaluate as evaluate
    from commbench.harness.instances import save_weights as save_weights
    from commbench.harness.intervals import paired_difference as paired_difference
    from commbench.harness.loading import load_codec as load_codec
    from commbench.harness.records import Record as Record
    from commbench.harness.tasks import load_task as load_task
    from commbench.harness.training.trainer import train as train
    from commbench.leaderboard.boards import load_board as load_board
    from commbench.leaderboard.submission import submit as submit
    from commbench.tasks.csi.codec import CSICodec as CSICodec
    from commbench.tasks.csi.codec import CSISpec as CSISpec
    from commbench.tasks.csi.view import CSIFeedbackEnv as CSIFeedbackEnv
    from commbench.tasks.csi.view import CSIFeedbackVectorEnv as CSIFeedbackVectorEnv
    from commbench.tasks.fusion.codec import FusionCodec as FusionCodec
    from commbench.tasks.fusion.codec import FusionSpec as FusionSpec
    from commbench.tasks.fusion.task import FusionTask as FusionTask
    from commbench.tasks.fusion.view import FusionEnv as FusionEnv
    from commbench.tasks.fusion.view import FusionVectorEnv as FusionVectorEnv
    from commbench.tasks.image.codec import ImageCodec as ImageCodec
    from commbench.tasks.image.codec import ImageSpec as ImageSpec
    from commbench.tasks.image.link import Link as Link
    from commbench.tasks.image.link import LinkState as LinkState
    from commbench.tasks.image.task import ImageTask as ImageTask
    from commbench.tasks.image.view import MIMOImageTxEnv as MIMOImageTxEnv
    from commbench.tasks.image.view import MIMOImageTxVectorEnv as MIMOImageTxVectorEnv
    from commbench.tasks.schedule.codec import SchedulePolicy as SchedulePolicy
    from commbench.tasks.schedule.codec import ScheduleSpec as ScheduleSpec
    from commbench.tasks.schedule.task import ScheduleTask as ScheduleTask
    from commbench.tasks.schedule.view import CSIScheduleEnv as CSIScheduleEnv
    from commbench.tasks.schedule.view import CSIScheduleVectorEnv as CSIScheduleVectorEnv
    from commbench.tasks.temporal.codec import TemporalCodec as TemporalCodec
    from commbench.tasks.temporal.codec import TemporalSpec as TemporalSpec
    from commbench.tasks.temporal.view import TemporalFeedbackEnv as TemporalFeedbackEnv
    from commbench.tasks.temporal.view import TemporalFeedbackVectorEnv as TemporalFeedbackVectorEnv

__version__ = "0.4.0"

_EXPORTS = {
    "core.codec": ("Codec", "Reference"),
    "core.errors": ("CommbenchError", "RuleViolation"),
    "core.task": ("Task",),
    "gym.agent": ("CodecAgent",),
    "harness.checks": ("check",),
    "harness.evaluation": ("evaluate",),
    "harness.instances": ("save_weights",),
    "harness.intervals": ("paired_difference",),
    "harness.loading": ("load_codec",),
    "harness.records": ("Record",),
    "harness.tasks": ("load_task",),
    "harness.training.trainer": ("train",),
    "leaderboard.boards": ("load_board",),
    "leaderboard.submission": ("submit",),
    "tasks.csi.codec": ("CSICodec", "CSISpec"),
    "tasks.csi.view": ("CSIFeedbackEnv", "CSIFeedbackVectorEnv"),
    "tasks.fusion.codec": ("FusionCodec", "FusionSpec"),
    "tasks.fusion.task": ("FusionTask",),
    "tasks.fusion.view": ("FusionEnv", "FusionVectorEnv"),
    "tasks.image.codec": ("ImageCodec", "ImageSpec"),
    "tasks.image.link": ("Link", "LinkState"),
    "tasks.image.task": ("ImageTask",),
    "tasks.image.view": ("MIMOImageTxEnv", "MIMOImageTxVectorEnv"),
    "tasks.schedule.codec": ("SchedulePolicy", "ScheduleSpec"),
    "tasks.schedule.task": ("ScheduleTask",),
    "tasks.schedule.view": ("CSIScheduleEnv", "CSIScheduleVectorEnv"),
    "tasks.temporal.codec": ("TemporalCodec", "TemporalSpec"),
    "tasks.temporal.view": ("TemporalFeedbackEnv", "TemporalFeedbackVectorEnv"),
}
_MODULE_OF = {name: module for module, names in _EXPORTS.items() for name in names}
__all__ = list(_MODULE_OF)


def __getattr__(name: str) -> Any:
    if name == "nn":
        return import_module("commbench.nn")
    if name not in _MODULE_OF:
        raise AttributeError(f"module 'commbench' has no attribute {name!r}")
    return getattr(import_module(f"commbench.{_MODULE_OF[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "nn"]


register_environments()
