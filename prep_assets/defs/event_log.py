"""Dagster's SQLite event log with its connections kept open, for the home that `prep-assets` makes.

A part costs six events. The stock storage makes a new engine for each, and so compiles its SQL and checkpoints its
database every time, which takes far longer than building a small part.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import sqlalchemy
from dagster._core.storage.event_log import ConsolidatedSqliteEventLogStorage, SqlPollingEventWatcher


class PooledEventLog(ConsolidatedSqliteEventLogStorage):
    @cached_property
    def _engine(self) -> sqlalchemy.Engine:
        url = sqlalchemy.URL.create("sqlite", database=self.get_db_path())  # type: ignore[no-untyped-call]
        engine = sqlalchemy.create_engine(url, connect_args={"timeout": 60}, max_overflow=-1)
        # A power cut may then lose the last events, and the sensor reports those parts again.
        sqlalchemy.event.listen(engine, "connect", lambda opened, _: opened.execute("PRAGMA synchronous = NORMAL"))
        return engine

    @contextmanager
    def index_connection(self) -> Iterator[sqlalchemy.Connection]:
        with self._engine.begin() as connection:
            yield connection

    def run_connection(self, run_id: str | None) -> Any:
        return self.index_connection()

    def has_table(self, table_name: str) -> bool:
        return sqlalchemy.inspect(self._engine).has_table(table_name)

    @cached_property
    def _watcher(self) -> SqlPollingEventWatcher:
        """The stock watcher waits for the database's file to change, which it seldom does while it is held open."""
        return SqlPollingEventWatcher(self)

    def watch(self, run_id: str, cursor: str | None, callback: Any) -> None:
        self._watcher.watch_run(run_id, cursor, callback)

    def end_watch(self, run_id: str, handler: Any) -> None:
        self._watcher.unwatch_run(run_id, handler)

    def dispose(self) -> None:
        self._watcher.close()
        self._engine.dispose()
