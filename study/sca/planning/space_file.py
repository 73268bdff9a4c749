"""Reads a shipped space by name, or a user's by path."""

from collections.abc import Collection, Sequence
from typing import Any

from pydantic import BaseModel

from study.errors import InputError, unknown_name
from study.sca.leakage import Leakage
from study.sca.networks.families import CUSTOM, FAMILIES
from study.sca.planning.space import LAYER_KEYS, Space
from study.sca.planning.space_schema import (
    CnnRanges,
    MlpRanges,
    OwnEpochs,
    TrainingRanges,
    XorRanges,
    custom_values,
)
from study.sca.rows import TRIAL_COLUMNS, Row
from study.space_files import missing, read_lineage, space_name, validated
from study.training.regularizers import REGULARIZERS

_SCHEMAS: dict[str, type[BaseModel]] = {"mlp": MlpRanges, "cnn": CnnRanges, "xor": XorRanges}
"""Any other network has only `TrainingRanges` beside its [custom] table."""
_TABLES = {"remedies": "dropout = 0.3", "custom": "width = [16, 32]"}
_MOST_STRENGTHS = 20
_RANGE_KEYS = {key: None for schema in _SCHEMAS.values() for key in schema.model_fields}.keys()
_KEYS = ("network", "leakage", "epochs", *_TABLES, *_RANGE_KEYS)


def load_space(name_or_path: str) -> Space:
    """The space's name is the file's, without its ending."""
    lineage = read_lineage(name_or_path, _KEYS, _TABLES)
    document = _resolve(lineage)
    name = space_name(name_or_path)
    try:
        network = _choice(document, "network", [*FAMILIES, CUSTOM])
        leakage = Leakage(_choice(document, "leakage", list(map(str, Leakage))))
        strengths = _strengths(document.pop("remedies"))
        custom = _custom_ranges(document.pop("custom"), network)
        epochs = validated(OwnEpochs, {"epochs": document.pop("epochs", None)}, "").epochs
        ranges = _in_use(_ranges(document, network), own=lineage[-1])
        return Space(name, network, leakage, ranges | custom, strengths, epochs)
    except ValueError as error:
        raise InputError(f"{name_or_path}: {error}") from error


def _resolve(lineage: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """A file's keys over those of the files that it extends."""
    merged: dict[str, Any] = {table: {} for table in _TABLES}
    for document in lineage:
        # A file that changes the network leaves behind the ranges that no longer apply.
        if "network" in document:
            schema = _SCHEMAS.get(str(document["network"]).lower(), TrainingRanges)
            for key in _RANGE_KEYS - schema.model_fields.keys():
                merged.pop(key, None)
        # And `kernel` replaces an inherited `kernel_2` too.
        for key in (key for key, (name, _) in LAYER_KEYS.items() if name in document):
            merged.pop(key, None)
        merged |= document | {table: merged[table] | document[table] for table in _TABLES}
    return merged


def _choice(document: dict[str, Any], key: str, choices: Collection[str]) -> str:
    if key not in document:
        raise ValueError(missing(key, "cnn_id"))
    written = str(document.pop(key))
    if written.lower() not in choices:
        raise ValueError(unknown_name(key, written, choices))
    return written.lower()


def _ranges(document: dict[str, Any], network: str) -> dict[str, list[Any]]:
    schema = _SCHEMAS.get(network, TrainingRanges)
    if unwanted := document.keys() - schema.model_fields.keys():
        raise ValueError(f"{min(unwanted)!r} does not apply to network = {network!r}.")
    example = "xor_id" if schema is XorRanges else "cnn_id"
    return validated(schema, document, example).model_dump(mode="json", exclude_unset=True)


def _in_use(ranges: dict[str, list[Any]], own: Collection[str]) -> dict[str, list[Any]]:
    """Without the keys that no model would have. Among the file's `own`, one is a mistake."""
    layers = max(ranges.get("conv_layers", [0]))
    needs = {key: f"conv_layers of {n} or more" for key, (_, n) in LAYER_KEYS.items() if n > layers}
    if "adamw" not in ranges["optimizer"]:
        needs["weight_decay"] = 'optimizer = "adamw"'
    if unused := [key for key in own if key in needs]:
        raise ValueError(f"{unused[0]!r} needs {needs[unused[0]]}.")
    used = {key: values for key, values in ranges.items() if key not in needs}
    if max(used.get("weight_decay", [0])) * max(used["learning_rate"]) >= 1:
        raise ValueError(
            "weight_decay times learning_rate must be below 1: each step takes that share off"
            " the weights."
        )
    return used


def _custom_ranges(table: dict[str, Any], network: str) -> dict[str, list[Any]]:
    if table and network in _SCHEMAS:
        raise ValueError('[custom] needs network = "custom".')
    ranges = {}
    for name in sorted(table):
        if name in TrainingRanges.model_fields:
            raise ValueError(f"{name!r} stands under [custom]. Move it above that line.")
        if (
            name in (*TRIAL_COLUMNS, *Row.__annotations__, "network", "epochs", "samples")
            or not name.isidentifier()
        ):
            raise ValueError(
                f"custom.{name} needs another name: this one is taken, or no identifier."
            )
        try:
            ranges[name] = custom_values(table[name])
        except ValueError as error:
            raise ValueError(f"custom.{name}: {error}.") from error
    return ranges


def _strengths(remedies: dict[str, Any]) -> dict[str, list[float]]:
    for name in remedies:
        if name in _KEYS and name not in REGULARIZERS:
            raise ValueError(f"{name!r} stands under [remedies]. Move it above that line.")
        if name not in REGULARIZERS:
            raise ValueError(unknown_name("regularizer", name, REGULARIZERS))
    return {name: _strengths_of(name, written) for name, written in remedies.items()}


def _strengths_of(name: str, written: Any) -> list[float]:
    kind, strengths = REGULARIZERS[name], written if isinstance(written, list) else [written]
    if not 0 < len(strengths) <= _MOST_STRENGTHS:
        raise ValueError(
            f"remedies.{name} lists {len(strengths)} strengths: give 1 to {_MOST_STRENGTHS}. Each"
            " retrains every swept model."
        )
    types = (int,) if kind.whole_strength else (int, float)
    for strength in strengths:
        if type(strength) not in types or not 0 < strength < kind.upper_limit:
            wanted = "a whole number" if kind.whole_strength else "a number"
            below = " and below 1" if kind.upper_limit == 1 else ""
            is_zero = type(strength) in types and strength == 0
            hint = " The baseline is always trained, and stands for 0." if is_zero else ""
            raise ValueError(
                f"remedies.{name} cannot be {strength!r}: give {wanted} above 0{below}, or a list"
                f" of them.{hint}"
            )
    return sorted(set(map(float, strengths)))
