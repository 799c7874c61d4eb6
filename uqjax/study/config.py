"""Finding and loading a study's config."""

import inspect
import pathlib
import runpy
import sys
from collections.abc import Mapping
from typing import Any

from ml_collections import ConfigDict
from ml_collections.config_dict import RequiredValueError

from uqjax import _checks
from uqjax.errors import UsageError
from uqjax.study.overrides import assign

_PACKAGE = pathlib.Path(__file__).resolve().parent.parent
# A wheel holds the configs inside the package; in a checkout they lie beside it.
_STUDIES = _PACKAGE / "_experiments"
if not _STUDIES.is_dir():
    _STUDIES = _PACKAGE.parent / "experiments"

DEFAULTS: Mapping[str, Any] = {
    "name": "study",
    "preset": "",
    "num_seeds": 3,
    "first_seed": 0,
    "bootstrap": 0,
    "checkpoint_seconds": 120.0,
    "estimate_time": False,
    "dataset": {},
    "shifts": {},
    "frozen": {},
    "backbone": {"name": "mlp"},
    "training": {},
    "proxy_backbone": {},
    "proxy_training": {},
    "methods": ("deterministic",),
    "method": {},
    "tasks": {"clean": {}, "ood": {}, "selective": {}, "cost": {}},
    "attacks": {},
    "metrics": (),
    "claims": (),
    "trials": 6,
    "validate_attacks": False,
}


def new_config(**settings: object) -> ConfigDict:
    """A config with every top-level key. docs/studies.md describes them."""
    return ConfigDict({**DEFAULTS, **settings}, type_safe=False)


def load_config(study: str, overrides: Mapping[str, object] | None = None) -> ConfigDict:
    """The config of `NAME[:PRESET]` or `FILE.py[:PRESET]`.

    Args:
        study: A built-in study, or a file that defines `get_config(preset)` or `get_config()`.
        overrides: Values by dotted key, such as `{"training.epochs": 5}`. References made with
            `get_ref` follow them.
    """
    name, colon, preset = str(study).rpartition(":")
    if not colon or preset.endswith(".py"):
        name, preset = str(study), ""
    path = _find(name)
    if path.parent != _STUDIES and str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))  # For "module:function" names beside the config.
    try:
        namespace = runpy.run_path(str(path))
    except Exception as error:
        raise UsageError(f"The config {path} does not load: {error!r}") from error
    if "get_config" not in namespace:
        raise UsageError(f"{path} is no config: it must define get_config().")
    takes = list(inspect.signature(namespace["get_config"]).parameters.values())
    if preset:
        _checks.one_of("preset", preset, namespace.get("PRESETS", [preset] if takes else []))
    needs_one = bool(takes) and takes[0].default is takes[0].empty
    made = namespace["get_config"](*([preset] if preset or needs_one else []))
    config = new_config(**_with_references(made, {}))
    config.name = path.stem if config.name == DEFAULTS["name"] else config.name
    config.preset = preset or config.preset
    for key, value in (overrides or {}).items():
        assign(config, key, value)
    return config


def names_a_study(text: str) -> bool:
    """Whether `text` has a form that `load_config` takes."""
    return ".py" in text or text.partition(":")[0] in _built_in()


def as_dict(config: ConfigDict | Mapping[str, Any]) -> dict[str, Any]:
    """A plain nested copy. `ConfigDict` sorts its keys; the copy keeps their order."""
    if isinstance(config, ConfigDict):
        try:
            return config.to_dict()
        except RequiredValueError as error:
            raise UsageError(
                f"A required placeholder of the config has no value: {error}"
            ) from None
    return {
        key: as_dict(value) if isinstance(value, ConfigDict | Mapping) else value
        for key, value in config.items()
    }


def _find(name: str) -> pathlib.Path:
    if name.endswith(".py"):
        if not pathlib.Path(name).is_file():
            studies = ", ".join(_built_in())
            raise UsageError(f"There is no config file {name}. The built-in studies: {studies}.")
        return pathlib.Path(name).resolve()
    _checks.one_of("study", name, _built_in())
    return _STUDIES / f"{name}.py"


def _built_in() -> list[str]:
    return sorted(p.stem for p in _STUDIES.glob("*.py") if p.stem not in ("__init__", "run"))


def _with_references(config: Any, copies: dict[int, dict[str, Any]]) -> dict[str, Any]:
    """A nested copy that shares the references. `to_dict` would drop their arithmetic."""
    if id(config) not in copies:
        own = isinstance(config, ConfigDict)
        items = config.items(preserve_field_references=True) if own else config.items()
        copies[id(config)] = {
            key: _with_references(v, copies) if isinstance(v, ConfigDict | Mapping) else v
            for key, v in items
        }
    return copies[id(config)]
