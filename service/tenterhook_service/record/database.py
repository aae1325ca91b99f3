"""Reaching the record's database: its URL, its transactions, and errors that are safe to log."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from time import monotonic, sleep
from typing import Literal

import sqlalchemy as sql
from sqlalchemy.dialects import postgresql, sqlite

from tenterhook import ConfigError, TenterhookError
from tenterhook_service.record import schema

_FORMS = "sqlite:///FILE or postgresql://USER@HOST/DATABASE"
_LOCK = 0x74656E746572
_SQLITE_WAIT_S = 20
_POSTGRESQL = {"connect_timeout": 5, "tcp_user_timeout": 10_000, "keepalives_idle": 10}

Access = Literal["read", "write", "alone"]


class DatabaseUnavailable(TenterhookError):
    """A database error's own text can hold a conversation, so only that of connecting is shown."""


class Database:
    def __init__(self, url: sql.URL) -> None:
        self.path = Path(url.database or "") if url.drivername == "sqlite" else None
        self._name = str(self.path or f"PostgreSQL at {url.host or 'its socket'}, database {url.database}")
        self._is_migrated = False
        options = {"timeout": _SQLITE_WAIT_S} if self.path else _POSTGRESQL | dict(url.query)
        try:
            self._engine = sql.create_engine(url, connect_args=options, hide_parameters=True, pool_pre_ping=True)
        except ImportError:
            raise ConfigError("url: PostgreSQL needs a library: run `pip install 'psycopg[binary]'`") from None
        if self.path:
            sql.event.listen(self._engine, "connect", _set_up_sqlite)

    def __repr__(self) -> str:
        return f"the record ({self._name})"

    @property
    def exists(self) -> bool:
        """Whether anything was ever recorded. Only writing makes the file and the tables."""
        if not self._is_migrated and (self.path is None or self.path.exists()):
            with self._connected() as connection:
                found = schema.version_of(connection)
            if found:
                self._migrate(found)
        return self._is_migrated

    @contextmanager
    def transaction(self, access: Access) -> Iterator[sql.Connection]:
        """While one is `alone`, no other writes."""
        if not self._is_migrated:
            self._migrate()
        with self._begun(access) as connection:
            yield connection

    def insert(self, table: sql.Table) -> postgresql.Insert | sqlite.Insert:
        """One that can be told what to do about a conflict."""
        return sqlite.insert(table) if self.path else postgresql.insert(table)

    def overwrite_deleted(self) -> None:
        """SQLite's log still holds what was deleted, until it is emptied."""
        if self.path:
            with self._connected() as connection:
                connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)")

    def _migrate(self, found: int = 0) -> None:
        if found < schema.VERSION:
            if self.path and not self.path.exists():
                with suppress(OSError):  # Connecting says so.
                    self.path.parent.mkdir(parents=True, exist_ok=True)
                    self.path.touch(0o600)
            with self._begun("alone") as connection:
                schema.migrate(connection)
        self._is_migrated = True

    @contextmanager
    def _begun(self, access: Access) -> Iterator[sql.Connection]:
        with self._connected() as connection, connection.begin():
            if self.path:
                connection.exec_driver_sql("BEGIN" if access == "read" else "BEGIN IMMEDIATE")
            elif access != "read":
                connection.exec_driver_sql(f"SELECT pg_advisory_xact_lock{'_shared' * (access == 'write')}({_LOCK})")
            yield connection

    @contextmanager
    def _connected(self) -> Iterator[sql.Connection]:
        try:
            connection = self._engine.connect()
        except (sql.exc.DBAPIError, sql.exc.TimeoutError) as error:
            why = str(getattr(error, "orig", "too many requests at once")).splitlines()[0]
            raise DatabaseUnavailable(f"{self!r} cannot be opened: {why}") from None
        try:
            with connection:
                yield connection
        except (sql.exc.DataError, sql.exc.IntegrityError):
            raise  # One event may be the cause.
        except sql.exc.DBAPIError as error:
            self._is_migrated = False  # It may have been replaced by an empty one.
            why = getattr(error.orig, "sqlite_errorname", type(error.orig).__name__)
            raise DatabaseUnavailable(f"{self!r} answered with {why}") from None


def database_at(url: str, directory: Path) -> Database:
    """A file is taken from `directory`. It connects to nothing yet."""
    try:
        parsed = sql.make_url(url)
    except (sql.exc.ArgumentError, ValueError):  # The URL is not quoted, since it may hold a password.
        raise ConfigError(f"url must be {_FORMS}") from None
    kind = parsed.get_backend_name().lower()
    if kind == "sqlite" and parsed.database not in (None, "", ":memory:") and not (parsed.host or parsed.query):
        path = os.path.normpath((directory / Path(str(parsed.database)).expanduser()).absolute())
        return _shared(sql.URL.create("sqlite", database=path))
    if kind in ("postgresql", "postgres"):
        return _shared(parsed.set(drivername="postgresql+psycopg"))
    raise ConfigError(f"url must be {_FORMS}")


_shared = cache(Database)
"""One pool for a URL, whatever the number of orgs and reloads."""


def _set_up_sqlite(connection: sqlite3.Connection, _: object) -> None:
    connection.isolation_level = None  # `_begun` says which kind of transaction it is.
    ends = monotonic() + _SQLITE_WAIT_S
    while True:
        try:
            connection.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA secure_delete = ON")
            return
        except sqlite3.OperationalError as error:
            # Of two processes that switch a new file to WAL at once, SQLite refuses one without waiting.
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or monotonic() > ends:
                raise
            sleep(0.01)
