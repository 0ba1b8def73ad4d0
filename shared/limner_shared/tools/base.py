"""The three kinds of tool. All but library tools are pure, so a job can stop and resume between any two calls."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Generic, TypeVar

from limner_shared.calls import Answer, Call, Plan, Source
from limner_shared.catalogue.facts import Model
from limner_shared.config.schema import ToolSettings
from limner_shared.jobs import Adjustment, Failure, Result
from limner_shared.validation import validate
from limner_shared.values import Input

if TYPE_CHECKING:
    from limner_shared.library import Library

P = TypeVar("P", bound=Input)


@dataclass(frozen=True)
class Conclusion:
    """A job succeeds when there is no `failure`."""

    result: Result | None = None
    failure: Failure | None = None
    adjustments: Sequence[Adjustment] = ()


class Tool(ABC, Generic[P]):
    name: ClassVar[str]
    description: ClassVar[str]
    params: type[P]
    # Parameters that hold an image or a list of them. The producer swaps each for an asset id before planning.
    image_fields: ClassVar[tuple[str, ...]] = ()

    def normalise(self, raw: Mapping[str, Any]) -> dict[str, Any]:
        """The caller's parameters under their own names, whichever accepted spelling they came in."""
        return dict(raw)

    def parse(self, raw: Mapping[str, Any], settings: ToolSettings) -> P:
        """Validates normalised parameters, with the operator's defaults beneath the caller's values."""
        return validate(self.params, {**settings.defaults, **raw}, self.name)


class QueuedTool(Tool[P]):
    def follow_up(self, params: P, calls: Sequence[Call], answers: Sequence[Answer]) -> Call | None:
        """One more call to make, now that all of `calls` have ended."""
        return None

    @abstractmethod
    def conclude(self, params: P, calls: Sequence[Call], answers: Sequence[Answer]) -> Conclusion:
        """The job's result. Also asked midway, with an empty answer for each open call, in case it is stopped."""


class ModelTool(QueuedTool[P]):
    @abstractmethod
    def plan(self, params: P, model: Model, settings: ToolSettings, sources: Mapping[str, Source]) -> Plan:
        """The calls to make. Raises `invalid_params` or `not_configured`, naming the cause, if `model` cannot."""

    @abstractmethod
    def suits(self, model: Model) -> bool:
        """Whether the model can do this tool's work at all."""

    def may_fall_back_to(self, model: Model) -> bool:
        return True


class LocalTool(QueuedTool[P]):
    @abstractmethod
    def plan(self, params: P, settings: ToolSettings, sources: Mapping[str, Source]) -> Plan: ...

    @abstractmethod
    def compute(self, params: P, images: Sequence[bytes]) -> bytes:
        """Makes one image from the originals. Runs in a thread."""


class LibraryTool(Tool[P]):
    @abstractmethod
    async def answer(self, params: P, library: "Library") -> Result:
        """Answers in the producer, from the caller's view of the library."""
