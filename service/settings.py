"""Settings, each read from the environment variable `SMC_` + its name in capitals."""

import os
import re
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Literal

import platformdirs
from pydantic import Field, SecretStr, field_validator
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from smc_engine import DEFAULT_LIMITS, MAX_NESTING, MAX_THREADS, TextLimits, get_threads

_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")
_OWN_PATHS = r"/(v1|static|static-offline-docs|docs|openapi\.json|health|metrics)(/.*)?"


def _half_the_memory() -> int:
    """Of the machine or, where that is less, of the container."""
    sizes = []
    with suppress(AttributeError, ValueError, OSError):
        sizes.append(os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"))
    for path in _CONTAINER_LIMITS:
        with suppress(ValueError, OSError):
            sizes.append(int(Path(path).read_text()))
    return min(sizes, default=8_000_000_000) // 2


class Settings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix="SMC_", env_ignore_empty=True, frozen=True, allow_inf_nan=False
    )

    host: str = "127.0.0.1"
    port: int = Field(8000, ge=0, le=65535)
    api_key: SecretStr | None = None
    allowed_hosts: Annotated[tuple[str, ...], NoDecode] = ()  # besides the loopback names
    path_prefix: str = ""  # such as "/smc", where a proxy serves this
    threads: int = Field(default_factory=get_threads, ge=1, le=MAX_THREADS)
    log_level: Literal["debug", "info", "warning", "error"] = "info"
    log_format: Literal["json", "text"] | None = None  # by default, text on a terminal only
    drain_seconds: float = Field(20, ge=0)

    max_body_bytes: int = Field(128_000_000, gt=0)
    max_unpacked_bytes: int = Field(1_000_000_000, gt=0)  # of a workbook
    max_model_characters: int = Field(DEFAULT_LIMITS.characters, gt=0)
    max_model_nesting: int = Field(DEFAULT_LIMITS.nesting, gt=0, le=MAX_NESTING)
    max_memory_bytes: int = Field(4_000_000_000, gt=0)  # of one computation
    max_direct_seconds: float = Field(300, gt=0)  # estimated work on one core
    max_job_seconds: float = Field(86_400, gt=0)

    max_total_memory_bytes: int = Field(default_factory=_half_the_memory, gt=0)
    max_running: int | None = Field(None, ge=1)  # in each lane; by default `threads`, at least 2
    max_waiting: int = Field(128, ge=0)  # in each lane
    max_wait_seconds: float = Field(60, ge=0)
    max_event_streams: int = Field(100, ge=0)
    stall_seconds: float = Field(30, gt=0, le=86_400)

    data_dir: Path = Field(default_factory=lambda: platformdirs.user_data_path("smc"))
    database_url: SecretStr | None = None
    run_jobs: bool = True
    max_queued_jobs: int = Field(1000, ge=1)
    max_job_attempts: int = Field(50, ge=1)
    job_retention_seconds: float = Field(7 * 86_400, gt=0, le=1e10)
    worker_timeout_seconds: float = Field(10, ge=1)

    @field_validator("port", mode="before")
    @classmethod
    def _not_a_link(cls, port: object) -> object:
        """Kubernetes sets SMC_PORT=tcp://ADDRESS:PORT in every pod beside a Service named smc."""
        is_link = isinstance(port, str) and port.startswith(("tcp://", "udp://", "sctp://"))
        return cls.model_fields["port"].default if is_link else port

    @field_validator("path_prefix")
    @classmethod
    def _plain_path(cls, prefix: str) -> str:
        prefix = prefix.removesuffix("/")
        if not re.fullmatch(r"(/[\w~-][\w.~-]*)*", prefix, re.ASCII):
            raise ValueError("use a path such as /smc, of ASCII letters, digits and ._~-")
        if re.fullmatch(_OWN_PATHS, prefix):
            raise ValueError(f"{prefix} could not be told from the service's own paths")
        return prefix

    @field_validator("allowed_hosts", mode="before")
    @classmethod
    def _split(cls, names: object) -> object:
        return names.lower().replace(",", " ").split() if isinstance(names, str) else names

    @field_validator("api_key")
    @classmethod
    def _fits_a_header(cls, key: SecretStr | None) -> SecretStr | None:
        if key is not None and not re.fullmatch(r"[!-~]+", key.get_secret_value()):
            raise ValueError("use ASCII letters, digits and punctuation, without spaces")
        return key

    @field_validator("database_url")
    @classmethod
    def _known_database(cls, url: SecretStr | None) -> SecretStr | None:
        known = r"postgres(ql)?(\+psycopg)?://([^@/]*@)?(\[.*\]|[^:@/]*)(:\d+)?/[^?]|sqlite:///[^:]"
        if url is not None and not re.match(known, url.get_secret_value()):
            raise ValueError("use postgresql://USER:PASSWORD@HOST:PORT/DATABASE or sqlite:///FILE")
        return url

    @property
    def text_limits(self) -> TextLimits:
        return TextLimits(self.max_model_characters, self.max_model_nesting)
