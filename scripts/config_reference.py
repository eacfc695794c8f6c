"""Rewrites the table of settings at the end of docs/config.md from the schema."""

from collections import defaultdict
from pathlib import Path
from typing import Literal, get_args, get_origin

from cifar10.config.identity import format_value
from cifar10.config.loading import list_documented_fields
from cifar10.config.optimizers import KERAS_NAMES
from cifar10.config.schema import VARIANTS
from cifar10.models.spec import MODEL_SPECS

PAGE = Path(__file__).parent.parent / "docs" / "config.md"
_HEADER = "| Key | Default | Meaning |\n|---|---|---|\n"


def render_page() -> str:
    fields_by_key: dict[str, dict] = defaultdict(dict)
    for key, field, variant in list_documented_fields():
        fields_by_key[key][variant] = field
    rows = []
    for key, fields in fields_by_key.items():
        variant_names = list(VARIANTS.get(key.partition(".")[0], [""]))
        by_default: dict[str, list[str]] = defaultdict(list)
        for variant, field in fields.items():
            by_default[
                "required" if field.is_required() else f"`{format_value(field.default)}`"
            ] += [variant]
        defaults = "; ".join(
            default
            if names == variant_names
            else f"{default} ({', '.join(names).replace(', '.join(KERAS_NAMES), 'from Keras')})"
            for default, names in by_default.items()
        )
        field = next(iter(fields.values()))
        choices = get_args(field.annotation) if get_origin(field.annotation) is Literal else ()
        if key in (f"{section}.name" for section in VARIANTS):
            choices = tuple(variant_names)
        elif key == "model.name":
            choices = tuple(MODEL_SPECS)
        choices_text = f" One of {', '.join(map(str, choices))}." if choices else ""
        description = (field.description or "").replace("\n", " ")
        rows.append(f"| `{key}` | {defaults} | {description}{choices_text} |\n")
    return PAGE.read_text(encoding="utf-8").partition(_HEADER)[0] + _HEADER + "".join(rows)


if __name__ == "__main__":
    PAGE.write_text(render_page(), encoding="utf-8")
