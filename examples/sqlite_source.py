"""A source that reads images from SQLite: `data.source: sqlite_source:Photos` and `data.database: photos.db`."""

import sqlite3
from contextlib import closing
from pathlib import Path


class Photos:
    def __init__(self, database: str = "photos.db") -> None:
        self.database = Path(database).resolve()

    def __iter__(self):
        with closing(sqlite3.connect(f"{self.database.as_uri()}?mode=ro", uri=True)) as connection:
            for name, image, label in connection.execute("SELECT name, image, label FROM photos ORDER BY name"):
                yield {"path": name, "image": image, "label": label}

    def dependencies(self):
        """List the files whose change means that the images must be fetched again."""
        return [self.database]
