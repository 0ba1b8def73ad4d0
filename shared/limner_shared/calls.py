"""What a tool asks of a model, in terms that no provider owns, and what comes back."""

from typing import Annotated, Any, Literal

from pydantic import Field

from limner_shared.jobs import Adjustment, Failure, Image
from limner_shared.values import Value


class Source(Value):
    """An input image: an object in the bucket (`key`), or a catalogue entry that lives at `url`."""

    id: str
    key: str | None = None
    url: str | None = None
    width: int
    height: int


class Size(Value):
    """The pixels to expect. `ratio` and `tier` are set when they name one of the model's presets."""

    width: int
    height: int
    ratio: str | None = None
    tier: str | None = None


class Draw(Value):
    kind: Literal["draw"] = "draw"
    prompt: str
    n: int = 1
    size: Size
    seed: int | None = None
    style: str | None = None
    watermark: bool = False
    strength: float | None = None
    references: tuple[Source, ...] = ()
    mask: Source | None = None
    pose: Source | None = None
    extra: dict[str, Any] = Field(default_factory=dict)
    # For the library only; never sent.
    title: str | None = None
    alt: str | None = None

    @property
    def images(self) -> tuple[Source, ...]:
        """Every input, as the other kinds of call list theirs."""
        return (*self.references, *filter(None, (self.mask, self.pose)))


class Read(Value):
    kind: Literal["read"] = "read"
    prompt: str
    images: tuple[Source, ...]
    json_schema: dict[str, Any] | None = None
    max_tokens: int


class Compute(Value):
    """Work on the `local` pool, done by the tool itself."""

    kind: Literal["compute"] = "compute"
    images: tuple[Source, ...]
    title: str | None = None


Call = Annotated[Draw | Read | Compute, Field(discriminator="kind")]


class Plan(Value):
    """Each call takes its own quota, has its own ledger rows and is never bought again once answered."""

    calls: tuple[Call, ...]
    adjustments: tuple[Adjustment, ...] = ()


class Usage(Value):
    """What the provider says that it counted. None is unknown, not zero."""

    images: int | None = None
    input_images: int | None = None
    input_tokens: int | None = None
    # The parts of the input and output tokens that were images, where those are priced apart.
    input_image_tokens: int | None = None
    output_tokens: int | None = None
    output_image_tokens: int | None = None
    billable_units: str | None = None


class Answer(Value):
    """How a call ended for good. `failure` beside images says why the others are missing."""

    images: tuple[Image, ...] = ()
    text: str | None = None
    cut_off: bool = False
    failure: Failure | None = None
