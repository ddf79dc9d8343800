"""The log: one JSON object a line, or plain text for a person at a terminal."""

import json
import logging
import sys
from datetime import UTC, datetime
from typing import Any

from service.settings import Settings

logger = logging.getLogger("smc")


def fields(**values: Any) -> dict[str, Any]:
    """For a logging call's `extra`."""
    return {"fields": {name: value for name, value in values.items() if value is not None}}


class _Json(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
            **getattr(record, "fields", {}),
        }
        if record.exc_info:
            entry["traceback"] = self.formatException(record.exc_info)
        return json.dumps(entry)


class _Text(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        pairs = (f"{name}={value!r}" for name, value in getattr(record, "fields", {}).items())
        return " ".join([super().formatMessage(record), *pairs])


def configure(settings: Settings) -> None:
    text = sys.stderr.isatty() if settings.log_format is None else settings.log_format == "text"
    handler = logging.StreamHandler()
    handler.setFormatter(_Text("%(asctime)s %(levelname)s %(message)s", "%X") if text else _Json())
    handler.setLevel(settings.log_level.upper())
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.captureWarnings(True)
    for name in (logger.name, "uvicorn"):
        logging.getLogger(name).setLevel(settings.log_level.upper())
    library = logging.getLogger("dbos")  # it adds a handler of its own unless it finds one
    library.handlers, library.propagate = [handler], False
