"""Settings, each read from the environment variable `SMC_` + its name in capitals."""

from pydantic import Field
from pydantic_settings import BaseSettings, SettingsConfigDict

from smc_engine import TextLimits, get_threads
from smc_engine.cores import MAX_THREADS
from smc_engine.language.syntax import DEFAULT_LIMITS, MAX_NESTING


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="SMC_", env_ignore_empty=True, frozen=True)

    threads: int = Field(default_factory=get_threads, ge=1, le=MAX_THREADS)
    max_body_bytes: int = Field(128_000_000, gt=0)
    max_unpacked_bytes: int = Field(1_000_000_000, gt=0)  # of a workbook
    max_model_characters: int = Field(DEFAULT_LIMITS.characters, gt=0)
    max_model_nesting: int = Field(DEFAULT_LIMITS.nesting, gt=0, le=MAX_NESTING)
    max_memory_bytes: int = Field(4_000_000_000, gt=0)  # of one computation
    max_direct_seconds: float = Field(300, gt=0)  # estimated work on one core

    @property
    def text_limits(self) -> TextLimits:
        return TextLimits(self.max_model_characters, self.max_model_nesting)
