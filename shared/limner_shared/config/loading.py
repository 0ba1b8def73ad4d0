"""Finds and reads the configuration."""

import fcntl
import json
import os
import tomllib
from pathlib import Path
from typing import Any

from limner_shared.config.schema import Config
from limner_shared.errors import LimnerError
from limner_shared.validation import validate

# {"source", "tables", "secrets", "simulated"}: what `limner dev` adds to the file that it started from.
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


def dev_overlay() -> dict[str, Any] | None:
    """None unless `limner dev` runs in this folder. It holds a lock on the file for as long as it lives."""
    try:
        with DEV_OVERLAY.open("rb") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                overlay: dict[str, Any] = json.load(file)
                return overlay
    except (FileNotFoundError, NotADirectoryError, PermissionError):
        pass
    return None


def load_config(path: str | Path | None = None) -> Config:
    """Reads `path`, else the file named by LIMNER_CONFIG, else ./limner.toml, with what `limner dev` adds here."""
    file, overlay = config_path(path), dev_overlay()
    if overlay and (overlay["source"] == str(file) or not (path or os.environ.get("LIMNER_CONFIG"))):
        source = overlay["source"]
        tables = read_tables(Path(source)) if source else {}
        return parse_config(tables | overlay["tables"], source or "limner dev", overlay["secrets"])
    if not file:
        raise LimnerError(
            "not_configured",
            "no configuration: start `limner dev` in this folder, write limner.toml, or set LIMNER_CONFIG",
        )
    return parse_config(read_tables(file), str(file))
