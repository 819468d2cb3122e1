"""The base class and the field types of tunable parameters."""

from typing import Annotated

from msgspec import Meta, Struct

type Positive = Annotated[float, Meta(ge=1e-6, le=1e7)]
type NonNegative = Annotated[float, Meta(ge=0, le=1e7)]
type Fraction = Annotated[float, Meta(ge=0, le=1)]
type PositiveFraction = Annotated[float, Meta(gt=0, le=1)]
type OpenFraction = Annotated[float, Meta(gt=0, lt=1)]
type Count = Annotated[int, Meta(ge=1, le=10_000_000)]


class Parameters(Struct, frozen=True, forbid_unknown_fields=True):
    """A table of a scenario or a configuration. Each field's name ends in its unit."""
