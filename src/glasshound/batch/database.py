"""The tables that a batch and its workers share beside DBOS's queues: files, spending and heartbeats."""

import hashlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import sqlalchemy as sql
from dbos import DBOS, DBOSConfig, DBOSPortableJSONSerializer
from dbos import error as dbos_errors
from sqlalchemy import BigInteger, Column, Double, Table
from sqlalchemy.exc import SQLAlchemyError

from glasshound.core.errors import GlasshoundError

PROTOCOL = "1"  # workers take only jobs of their own version
_TABLES = sql.MetaData()
_key: Callable[[str], Column[str]] = partial(Column, type_=sql.Text, primary_key=True)
_FILES = Table("glasshound_files", _TABLES, _key("batch"), _key("digest"), Column("data", sql.LargeBinary))
_SPENT = Table("glasshound_spent", _TABLES, _key("batch"), Column("dollars", Double), Column("tokens", BigInteger))
_WORKERS = Table("glasshound_workers", _TABLES, _key("worker"), Column("beats", BigInteger))


def postgres_url(typed: str) -> str:
    scheme, _, rest = typed.strip().partition("://")
    if not (rest and scheme.lower().startswith("postgres")):
        raise GlasshoundError("batch.needs_postgres")
    return f"postgresql+psycopg://{rest}"


def sqlite_url(file: Path) -> str:
    return sql.URL.create("sqlite", database=str(file)).render_as_string()


class Database:
    def __init__(self, url: str) -> None:
        timeout = {"timeout": 60} if url.startswith("sqlite") else {"connect_timeout": 10}
        self.engine = sql.create_engine(url, pool_pre_ping=True, connect_args=timeout)

    def create(self) -> None:
        with self.engine.begin() as connection:
            if self.engine.name == "postgresql":  # workers may start at the same moment
                connection.execute(sql.select(sql.func.pg_advisory_xact_lock(7364)))
            else:
                connection.exec_driver_sql("PRAGMA journal_mode=WAL")
            _TABLES.create_all(connection)

    def put_files(self, batch: str, data: bytes) -> str:
        key = {"batch": batch, "digest": hashlib.sha256(data).hexdigest()}
        self._write(_FILES.delete().filter_by(**key), _FILES.insert().values(**key, data=data))
        return key["digest"]

    def files(self, batch: str, digest: str) -> bytes:
        query = sql.select(_FILES.c.data).filter_by(batch=batch, digest=digest)
        with self.engine.connect() as connection:
            return bytes(connection.execute(query).scalar_one())

    def drop_files(self, batch: str) -> None:
        self._write(_FILES.delete().filter_by(batch=batch))

    def set_spent(self, batch: str, dollars: float, tokens: int) -> None:
        insert = _SPENT.insert().values(batch=batch, dollars=dollars, tokens=tokens)
        self._write(_SPENT.delete().filter_by(batch=batch), insert)

    def spend(self, batch: str, dollars: float = 0, tokens: int = 0) -> tuple[float, int]:
        """Return the batch's new totals."""
        update = _SPENT.update().values(dollars=_SPENT.c.dollars + dollars, tokens=_SPENT.c.tokens + tokens)
        with self.engine.begin() as connection:
            row = connection.execute(update.filter_by(batch=batch).returning(_SPENT.c.dollars, _SPENT.c.tokens)).first()
        return (row.dollars, row.tokens) if row else (0, 0)

    def beat(self, worker: str) -> None:
        update = _WORKERS.update().filter_by(worker=worker).values(beats=_WORKERS.c.beats + 1)
        with self.engine.begin() as connection:
            if not connection.execute(update).rowcount:
                connection.execute(_WORKERS.insert().values(worker=worker, beats=0))

    def leave(self, worker: str) -> None:
        self._write(_WORKERS.delete().filter_by(worker=worker))

    def beats(self) -> dict[str, int]:
        """Return counts rather than times, since machines' clocks differ."""
        with self.engine.connect() as connection:
            return {row.worker: row.beats for row in connection.execute(_WORKERS.select())}

    def _write(self, *statements: sql.Executable) -> None:
        with self.engine.begin() as connection:
            for statement in statements:
                connection.execute(statement)


@contextmanager
def connect(url: str, name: str) -> Iterator[Database]:
    """DBOS is configured as the executor `name`, but not launched."""
    try:
        database = Database(url)
        database.create()
        config = DBOSConfig(name="glasshound", system_database_url=url, executor_id=name, application_version=PROTOCOL)
        DBOS(config={**config, "serializer": DBOSPortableJSONSerializer(), "log_level": "CRITICAL"})
    except (SQLAlchemyError, dbos_errors.DBOSException, ValueError) as error:
        raise _unusable(error) from error
    try:
        yield database
    except (SQLAlchemyError, dbos_errors.DBOSException) as error:
        raise _unusable(error) from error
    finally:
        DBOS.destroy()
        database.engine.dispose()


def _unusable(error: Exception) -> GlasshoundError:
    """The driver's own message holds no password."""
    return GlasshoundError("batch.no_database", cause=" ".join(str(getattr(error, "orig", error)).split())[:300])
