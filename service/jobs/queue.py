"""DBOS, which hands each job's id to one worker, and to another if that one is declared dead.

Only ids pass through it. A job's workflow returns when the job has ended, or when it has a child
workflow for each of its shares. The children wait in the same queue, at their job's place.
"""

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import sqlalchemy as sa
from dbos import DBOS, DBOSClient, DBOSPortableJSONSerializer, EnqueueOptions, error

# Pending jobs are stored under these names, so a change to any of them strands those jobs. A job's
# workflow takes its id alone, so that an older worker can read the job and refuse it.
_APPLICATION, _VERSION, _JOB, _SHARE, _QUEUE = "smc", "1", "job", "share", "jobs"
_POLL_SECONDS = 0.25
_LAST_PLACE = 2**31 - 1


def _options(workflow: str, workflow_id: str, place: int) -> EnqueueOptions:
    return EnqueueOptions(
        workflow_name=workflow,
        queue_name=_QUEUE,
        workflow_id=workflow_id,
        app_version=_VERSION,
        priority=min(place, _LAST_PLACE),
    )


def _enqueue_child(job_id: str, number: int, place: int) -> None:
    """A failed call uses up a step, so a recovered parent may be handed an earlier child again."""
    child = f"{job_id}.{number}"
    while True:
        try:
            options = _options(_SHARE, child, place)
            if DBOS.enqueue_workflow_with_options(options, job_id, number).workflow_id == child:
                return
        except sa.exc.SQLAlchemyError:  # such as a full disk, which DBOS does not wait out
            time.sleep(_POLL_SECONDS)


class Queue:
    """DBOS is a singleton, so a process can have one of these open."""

    def __init__(self, engine: sa.Engine) -> None:
        self._url = engine.url.render_as_string(hide_password=False)
        self._client = DBOSClient(
            system_database_engine=engine,
            serializer=DBOSPortableJSONSerializer(),
            application_name=_APPLICATION,
            lazy=True,
            retry_connection_errors=False,
        )

    def migrate(self) -> None:
        DBOS.migrate(self._url)

    def enqueue(self, connection: sa.Connection, job_id: str, place: int) -> None:
        self._client.enqueue_in_transaction(connection, _options(_JOB, job_id, place), job_id)

    def listen(
        self,
        worker: str,
        run_job: Callable[[str], tuple[int, int]],
        run_share: Callable[[str, int], bool],
    ) -> None:
        """From now on, deliver one job or share at a time.

        `run_job` returns the number of shares to deliver and their place in the queue. `run_share`
        returns whether the others are still wanted.
        """
        self.close()
        DBOS(
            config={
                "name": _APPLICATION,
                "system_database_url": self._url,
                "application_version": _VERSION,
                "executor_id": worker,
                "serializer": DBOSPortableJSONSerializer(),
                "run_migrations": False,
                "sys_db_pool_size": 5,
                "log_level": "WARNING",
            }
        )

        # The worker counts attempts itself, so that an orderly restart is not one.
        @DBOS.workflow(name=_JOB, max_recovery_attempts=None)
        def job(job_id: str) -> None:
            count, place = run_job(job_id)
            for number in range(count):
                _enqueue_child(job_id, number, place)
            self._wake_soon()

        @DBOS.workflow(name=_SHARE, max_recovery_attempts=None)
        def share(job_id: str, number: int) -> None:
            if not run_share(job_id, number):
                withdraw(job_id)
            self._wake_soon()

        @DBOS.step()
        def withdraw(job_id: str) -> None:
            """Each share of an ended job would return at once, but hundreds hold up the next job."""
            with suppress(sa.exc.SQLAlchemyError):
                if left := self._ids(status="ENQUEUED", parent_workflow_id=job_id):
                    self._client.cancel_workflows(left)

        # Registered first, because a launched DBOS looks for new queues only once a second.
        self._client.register_queue(
            _QUEUE, worker_concurrency=1, polling_interval_sec=_POLL_SECONDS
        )
        DBOS.launch()

    def wake(self) -> None:
        """Look for a job now, if this process runs any."""
        with suppress(error.DBOSException):
            DBOS.wake_queue(_QUEUE)

    def _wake_soon(self) -> None:
        """The worker's place is free only when DBOS has recorded the workflow's return."""
        for seconds in (0.01, 0.03, 0.08):
            threading.Timer(seconds, self.wake).start()

    def _ids(self, **wanted: Any) -> list[str]:
        found = self._client.list_workflows(load_input=False, load_output=False, **wanted)
        return [workflow.workflow_id for workflow in found]

    def busy_workers(self) -> set[str]:
        pending = self._client.list_workflows(status="PENDING", load_input=False, load_output=False)
        return {workflow.executor_id for workflow in pending if workflow.executor_id}

    def take_back(self, dead_workers: set[str]) -> None:
        DBOS.recover_workflows(sorted(dead_workers))
        self.wake()

    def forget_delivered(self) -> None:
        if done := self._ids(status=["SUCCESS", "CANCELLED"], limit=10_000):
            self._client.delete_workflows(done)

    def close(self) -> None:
        DBOS.destroy(destroy_registry=True)
