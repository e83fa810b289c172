"""The spec's `model` key: a preset, a Hugging Face config.json, or the shape in our own keys."""

from collections.abc import Mapping
from dataclasses import MISSING, fields, replace
from typing import Any

from extender.errors import BadInput
from extender.training.hf_config import shape_from_config
from extender.training.keys import Section, folded, shown
from extender.training.model import MODEL_READERS, Model
from extender.training.presets import PRESETS, preset

_SHAPE = Section(**MODEL_READERS)
_SHAPE_OR_PRESET = Section(preset=preset, **MODEL_READERS)
_DEFAULTS = {each.name: each.default for each in fields(Model) if each.default is not MISSING}
_OUR_KEYS = {"preset", "layers", "hidden", "heads"}


def read_model(value: Any, path: str = "model") -> Model:
    if isinstance(value, Model):
        return value
    if isinstance(value, str):
        return preset(value, path)
    if not isinstance(value, Mapping):
        raise BadInput(f"{path} must be a preset's name or a mapping, got {shown(value)}")
    if "model_type" in value or not any(folded(key) in _OUR_KEYS for key in value):
        return _completed(shape_from_config(value, path), path)
    shape = _SHAPE_OR_PRESET(value, path)
    if base := shape.pop("preset", None):
        changed: Model = replace(base, **shape)
        return changed
    return _completed(shape, path)


def written_model(model: Model) -> str | dict[str, Any]:
    """What `read_model` turns back into `model`."""
    return model.name if PRESETS.get(model.name) == model else _SHAPE.written(model, _DEFAULTS)


def _completed(shape: dict[str, Any], path: str) -> Model:
    for name in ("layers", "hidden", "heads", "vocab"):
        if name not in shape:
            raise BadInput(f"{path}.{name} is required")
    if "head_dim" not in shape and shape["hidden"] % shape["heads"]:
        raise BadInput(
            f"{path}: hidden size {shape['hidden']} is not a multiple of {shape['heads']} heads; "
            "give the head size"
        )
    usual = {
        "kv_heads": shape["heads"],
        "head_dim": shape["hidden"] // shape["heads"],
        "ffn": 4 * shape["hidden"],
    }
    if shape.get("experts"):
        usual["expert_ffn"] = shape.get("ffn", usual["ffn"])
    return Model(**(usual | shape))
