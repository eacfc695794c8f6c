"""Building blocks of the config schema: sections, value types and durations."""

import difflib
import re
from collections.abc import Iterable, Mapping
from typing import Annotated, Any, NamedTuple

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field

_DURATION = re.compile(r"(\d+(?:\.\d+)?) *(%|epochs?|steps?)")


def find_nearest(word: str, choices: Iterable[str]) -> str:
    """Return the choice most similar to `word`, ignoring case."""
    by_lowercase = {choice.lower(): choice for choice in choices}
    return by_lowercase[difflib.get_close_matches(word.lower(), by_lowercase, n=1, cutoff=0)[0]]


def _coerce_int(value: Any) -> Any:
    """Convert integral floats to int, so that 1e5 is a valid step count."""
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _validate_duration(value: Any) -> Any:
    value = _coerce_int(value)
    if (type(value) is int and value >= 0) or _DURATION.fullmatch(str(value)):
        return value
    raise ValueError("expected steps (400), epochs (5 epochs) or a percentage of the run (10%)")


def _validate_text(value: str) -> str:
    """Replaces pydantic's string check, which rejects file names that are not UTF-8."""
    if not value or "\0" in value:
        raise ValueError("it must be a non-empty string")
    return value


def _validate_pattern(value: str) -> str:
    try:
        return re.compile(value).pattern
    except (re.PatternError, OverflowError, RecursionError) as error:
        raise ValueError(f"it is not a regular expression ({error})") from error


NonNegativeInt = Annotated[int, BeforeValidator(_coerce_int), Field(ge=0, le=2**32 - 1)]
PositiveInt = Annotated[int, BeforeValidator(_coerce_int), Field(ge=1, le=10**9)]
PositiveFloat = Annotated[float, Field(gt=0, le=1e30)]
NonNegativeFloat = Annotated[float, Field(ge=0, le=1e30)]
Fraction = Annotated[float, Field(ge=0, le=1)]
ProperFraction = Annotated[float, Field(ge=0, lt=1)]
Text = Annotated[str, AfterValidator(_validate_text)]
Pattern = Annotated[str, AfterValidator(_validate_pattern)]
Duration = Annotated[int | str, BeforeValidator(_validate_duration)]


class RunLength(NamedTuple):
    """The length of a run, or of a stage of it, in steps."""

    steps_per_epoch: int
    total_steps: int

    def count_steps(self, duration: int | str) -> int:
        if not (match := _DURATION.fullmatch(str(duration))):
            return int(duration)
        unit = {"%": self.total_steps / 100, "e": self.steps_per_epoch, "s": 1}[match[2][0]]
        return round(float(match[1]) * unit)

    def truncate(self, duration: int | str) -> RunLength:
        return RunLength(self.steps_per_epoch, self.count_steps(duration))


class Section(BaseModel):
    """The docstring under a setting is its description in docs/config.md."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        strict=True,
        allow_inf_nan=False,
        defer_build=True,
        validate_default=True,
        use_attribute_docstrings=True,
    )


def validate_variant[S: Section](variants: Mapping[str, type[S]], values: Any) -> S:
    """Validate `values` as the variant that their `name` selects (default: the first)."""
    if isinstance(values, Section):
        values = values.model_dump()
    default = next(iter(variants))
    name = values.get("name", default) if isinstance(values, dict) else default
    if not isinstance(name, str) or name not in variants:
        raise ValueError(
            f"the name {name} is unknown. Did you mean {find_nearest(str(name), variants)}? "
            f"Valid names: {', '.join(variants)}"
        )
    values = values | {"name": name} if isinstance(values, dict) else values
    return variants[name].model_validate(values)


def drop_foreign_keys(
    variants: Mapping[str, type[Section]], values: dict[str, Any]
) -> dict[str, Any]:
    """Drop keys that only other variants have. Unknown keys stay, for validation to reject."""
    if (variant := variants.get(str(values.get("name", next(iter(variants)))))) is None:
        return values
    foreign = {key for v in variants.values() for key in v.model_fields} - set(variant.model_fields)
    return {key: value for key, value in values.items() if key not in foreign}
