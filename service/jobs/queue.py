"""DBOS, which hands each job's id to one worker, and to another if that one is declared dead.

Only ids pass through it. A workflow returns when its job has ended, and not before.
"""

import threading
from collections.abc import Callable
from contextlib import suppress

import sqlalchemy as sa
from dbos import DBOS, DBOSClient, DBOSPortableJSONSerializer, EnqueueOptions, error

# Pending jobs are stored under these names, so a change to any of them strands those jobs.
_APPLICATION, _VERSION, _WORKFLOW, _QUEUE = "smc", "1", "job", "jobs"
_POLL_SECONDS = 0.25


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

    def enqueue(self, connection: sa.Connection, job_id: str) -> None:
        options = EnqueueOptions(
            workflow_name=_WORKFLOW, queue_name=_QUEUE, workflow_id=job_id, app_version=_VERSION
        )
        self._client.enqueue_in_transaction(connection, options, job_id)

    def listen(self, worker: str, run: Callable[[str], None]) -> None:
        """From now on, call `run` with one job's id at a time."""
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
        @DBOS.workflow(name=_WORKFLOW, max_recovery_attempts=None)
        def job(job_id: str) -> None:
            run(job_id)
            # The worker's place is free only when DBOS has recorded this return.
            for seconds in (0.02, 0.08):
                threading.Timer(seconds, self.wake).start()

        # Registered first, because a launched DBOS looks for new queues only once a second.
        self._client.register_queue(
            _QUEUE, worker_concurrency=1, polling_interval_sec=_POLL_SECONDS
        )
        DBOS.launch()

    def wake(self) -> None:
        """Look for a job now, if this process runs any."""
        with suppress(error.DBOSException):
            DBOS.wake_queue(_QUEUE)

    def busy_workers(self) -> set[str]:
        pending = self._client.list_workflows(status="PENDING", load_input=False, load_output=False)
        return {workflow.executor_id for workflow in pending if workflow.executor_id}

    def take_back(self, dead_workers: set[str]) -> None:
        DBOS.recover_workflows(sorted(dead_workers))
        self.wake()

    def forget_delivered(self) -> None:
        done = self._client.list_workflows(
            status="SUCCESS", limit=10_000, load_input=False, load_output=False
        )
        if done:
            self._client.delete_workflows([workflow.workflow_id for workflow in done])

    def close(self) -> None:
        DBOS.destroy(destroy_registry=True)
