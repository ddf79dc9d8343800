"""A job, as clients see it and as it is submitted."""

from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

from service.tasks.schema import Part

Status = Literal["queued", "running", "succeeded", "failed", "cancelled"]
UNFINISHED = ("queued", "running")
LAST_EVENT_ID = "end"  # of the event that shows a job ended


@dataclass(frozen=True)
class Submission:
    task: str
    body: bytes
    seed: int | None
    key: str | None  # a digest of the Idempotency-Key
    fingerprint: str | None  # a digest of what was asked under that key


class JobError(Part):
    """The problem that the same request would have met directly."""

    model_config = ConfigDict(extra="allow")

    status: int
    code: str
    detail: str


class Job(Part):
    id: str
    task: str
    """The computation, such as `filter`."""
    status: Status
    progress: float
    """From 0 to 1. It starts again if a job that is not spread moves to another worker."""
    seed: int | None
    """Null if the request resumes a checkpoint, which holds its own."""
    error: JobError | None
    created_at: datetime
    started_at: datetime | None
    finished_at: datetime | None
    expires_at: datetime | None
    """When the job and its result will be removed."""


class JobPage(Part):
    jobs: list[Job]
    """The newest first."""
    next_cursor: int | None
    """Send it as `cursor` for the next page. Null on the last."""


class JobQuery(BaseModel):
    model_config = ConfigDict(extra="forbid")

    status: Status | None = None
    limit: int = Field(50, ge=1, le=1000)
    cursor: int | None = Field(None, ge=0, lt=2**53, description="The last page's `next_cursor`.")
