"""The stored form of jobs, and the connection to the database that holds them."""

import sqlite3
from typing import Any

import sqlalchemy as sa

from service.settings import Settings

# Raise it when a stored request or result changes its meaning, and keep reading the older ones.
FORMAT = 2
# Only jobs from this format on are spread: beside an older API there may be workers that cannot help.
FORMAT_WITH_SHARES = 2

METADATA = sa.MetaData()

# Times are seconds since 1970 on the database's clock, so that machines need not agree.
JOBS = sa.Table(
    "smc_jobs",
    METADATA,
    sa.Column("number", sa.BigInteger().with_variant(sa.Integer, "sqlite"), primary_key=True),
    sa.Column("id", sa.Text, nullable=False, unique=True),
    sa.Column("format", sa.Integer, nullable=False),
    sa.Column("task", sa.Text, nullable=False),
    sa.Column("seed", sa.BigInteger),
    sa.Column("idempotency_key", sa.Text, unique=True),
    sa.Column("fingerprint", sa.Text),
    sa.Column("status", sa.Text, nullable=False, index=True),
    sa.Column("progress", sa.Double, nullable=False, default=0),
    sa.Column("worker", sa.Text),
    sa.Column("attempts", sa.Integer, nullable=False, default=0),
    sa.Column("error", sa.JSON),
    sa.Column("created_at", sa.Double, nullable=False),
    sa.Column("started_at", sa.Double),
    sa.Column("finished_at", sa.Double, index=True),
)

# Apart from the jobs, because SQLite rewrites a whole row to record its progress.
DOCUMENTS = sa.Table(
    "smc_job_documents",
    METADATA,
    sa.Column("id", sa.ForeignKey(JOBS.c.id, ondelete="CASCADE"), primary_key=True),
    sa.Column("kind", sa.Text, primary_key=True),  # "request" or "result"
    sa.Column("json", sa.LargeBinary, nullable=False),
)

# They exist from when a job is spread until it ends.
SHARES = sa.Table(
    "smc_job_shares",
    METADATA,
    sa.Column("id", sa.ForeignKey(JOBS.c.id, ondelete="CASCADE"), primary_key=True),
    sa.Column("number", sa.Integer, primary_key=True),
    sa.Column("first_part", sa.Integer, nullable=False),
    sa.Column("weight", sa.Double, nullable=False),  # in the job's progress
    sa.Column("seconds", sa.Double, nullable=False),  # of the work that the job has claimed
    sa.Column("progress", sa.Double, nullable=False, default=0),
    sa.Column("worker", sa.Text),
    sa.Column("attempts", sa.Integer, nullable=False, default=0),
    sa.Column("error", sa.JSON),
    sa.Column("estimates", sa.JSON, nullable=False),  # the seconds of each of its parts
    sa.Column("pieces", sa.LargeBinary),  # JSON with NaN; last, so that SQLite need not read it
)

WORKERS = sa.Table(
    "smc_workers",
    METADATA,
    sa.Column("id", sa.Text, primary_key=True),
    sa.Column("alive_until", sa.Double, nullable=False),
)

# Without these, a call to a machine that has vanished would wait for a quarter of an hour.
_NETWORK = {"connect_timeout": 3, "keepalives_idle": 5, "tcp_user_timeout": 10_000}
_OLDEST_SQLITE = (3, 35)  # the first with RETURNING


def database_url(settings: Settings) -> sa.URL:
    if settings.database_url is None:
        path = settings.data_dir.expanduser().absolute() / "jobs.sqlite"
        return sa.URL.create("sqlite", database=str(path))
    url = sa.make_url(settings.database_url.get_secret_value())
    if url.drivername == "sqlite":
        return url
    query = {name: str(value) for name, value in _NETWORK.items()} | dict(url.query)
    return url.set(drivername="postgresql+psycopg", query=query)


def why_unsupported(url: sa.URL) -> str | None:
    if url.drivername != "sqlite" or sqlite3.sqlite_version_info >= _OLDEST_SQLITE:
        return None
    return (
        f"Jobs need SQLite {'.'.join(map(str, _OLDEST_SQLITE))} or later, and this Python has "
        f"{sqlite3.sqlite_version}. Upgrade it, or point SMC_DATABASE_URL to PostgreSQL."
    )


@sa.event.listens_for(sa.Engine, "do_connect")
def _prepare_no_statements(dialect: sa.Dialect, _: Any, __: Any, options: dict[str, Any]) -> None:
    """PgBouncer runs each transaction on any session, which may lack a prepared statement.

    This covers every engine, because DBOS takes no options for the one that it migrates with.
    """
    if dialect.driver == "psycopg":
        options["prepare_threshold"] = None


def _prepare_sqlite(connection: sqlite3.Connection, _: object) -> None:
    connection.execute("PRAGMA journal_mode=WAL")
    connection.execute("PRAGMA journal_size_limit=16000000")
    connection.execute("PRAGMA synchronous=FULL")  # an accepted job also survives a power cut
    connection.execute("PRAGMA foreign_keys=ON")


def make_engine(url: sa.URL) -> sa.Engine:
    """Nothing connects until the engine is used."""
    on_sqlite = url.drivername == "sqlite"
    engine = sa.create_engine(
        url,
        connect_args={"timeout": 10} if on_sqlite else {},
        pool_pre_ping=True,
        hide_parameters=True,  # users' data stays out of the log
    )
    if on_sqlite:
        sa.event.listen(engine, "connect", _prepare_sqlite)
    return engine


def clock(engine: sa.Engine) -> sa.ColumnElement[float]:
    if engine.dialect.name == "sqlite":
        return sa.literal_column("((julianday('now') - 2440587.5) * 86400)", sa.Double)
    return sa.literal_column("date_part('epoch', clock_timestamp())", sa.Double)
