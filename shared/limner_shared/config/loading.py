"""Finds and reads the configuration."""

import json
import os
import tomllib
from pathlib import Path
from typing import Any

from limner_shared.config.schema import Config
from limner_shared.errors import LimnerError
from limner_shared.validation import validate

# While `limner dev` runs, this holds {"source", "tables", "secrets"}: what it adds to the file that it started from.
DEV_OVERLAY = Path(".limner", "overlay.json")


def config_path(path: str | Path | None = None) -> Path | None:
    if named := path or os.environ.get("LIMNER_CONFIG"):
        return Path(named).resolve()
    default = Path("limner.toml")
    return default.resolve() if default.exists() else None


def read_tables(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise LimnerError("not_configured", f"cannot read {path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise LimnerError("not_configured", f"{path} is not UTF-8; save it with that encoding") from error
    except tomllib.TOMLDecodeError as error:
        raise LimnerError("not_configured", f"{path} is not valid TOML: {error}") from error


def parse_config(tables: dict[str, Any], source: str = "config", secrets: dict[str, str] | None = None) -> Config:
    config = validate(Config, tables, source, "not_configured")
    config.secrets.update(secrets or {})
    return config


def load_config(path: str | Path | None = None) -> Config:
    """Reads `path`, else the file named by LIMNER_CONFIG, else ./limner.toml, with what `limner dev` adds here."""
    file = config_path(path)
    tables = read_tables(file) if file else {}
    if DEV_OVERLAY.exists():
        overlay = json.loads(DEV_OVERLAY.read_bytes())
        if overlay["source"] == (file and str(file)):
            return parse_config(tables | overlay["tables"], str(file or "limner dev"), overlay["secrets"])
    if not file:
        raise LimnerError(
            "not_configured",
            "no configuration: start `limner dev` in this folder, write limner.toml, or set LIMNER_CONFIG",
        )
    return parse_config(tables, str(file))
