"""Editing single rows of a GeoPackage, which is an SQLite database, in a transaction.

pyogrio writes only whole layers. These edits leave feature ids, columns, other layers and styles
as they are, and SQLite's locks make them safe while a GIS has the file open.
"""

import sqlite3
import struct
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import shapely

from agriuq.digests import stream_digest
from agriuq.errors import BusyError, UserError, first_line
from agriuq.files import release_geopackage

Row = Mapping[str, Any]
"""Values by the names of their columns. A geometry is in GeoPackage's binary form."""
_SECONDS_TO_WAIT = 1
_HEADER = struct.Struct("<2sBBi4d")
"""What precedes a geometry's WKB: a signature, a version, flags, the CRS's id and the envelope."""
_LITTLE_ENDIAN, _WITH_ENVELOPE, _EMPTY = 0b1, 0b10, 0b10000
_ENVELOPE_FUNCTIONS = "ST_MinX", "ST_MaxX", "ST_MinY", "ST_MaxY"
_COLUMN_TYPES = {bool: "BOOLEAN", int: "INTEGER", float: "REAL"}


@dataclass(frozen=True)
class FeatureTable:
    """The columns of one layer of a GeoPackage."""

    name: str
    id_column: str
    geometry_column: str
    geometry_type: str
    srs_id: int
    types: Mapping[str, str]
    """The SQL type of each attribute column."""

    def encode(self, shape: shapely.Geometry) -> bytes:
        """Return a geometry in the layer's CRS as a value of its geometry column."""
        if self.geometry_type == f"MULTI{shape.geom_type.upper()}":
            shape = getattr(shapely, f"Multi{shape.geom_type}")([shape])
        left, bottom, right, top = shape.bounds
        flags = _LITTLE_ENDIAN | _WITH_ENVELOPE
        header = _HEADER.pack(b"GP", 0, flags, self.srs_id, left, right, bottom, top)
        return header + bytes(shapely.to_wkb(shape, flavor="iso"))

    def split(self, shape: shapely.Geometry) -> list[shapely.Geometry]:
        """Return a geometry as features of this layer, which may take only single parts."""
        is_single = self.geometry_type in ("POINT", "LINESTRING", "POLYGON")
        return list(shapely.get_parts(shape)) if is_single else [shape]


class GeoPackage:
    """An open GeoPackage, as `open_geopackage` yields it."""

    def __init__(self, path: Path, connection: sqlite3.Connection) -> None:
        self.path, self._connection = path, connection

    def table(self, name: str) -> FeatureTable:
        """Return the columns of a layer."""
        geometry = self._connection.execute(
            "SELECT column_name, upper(geometry_type_name), srs_id FROM gpkg_geometry_columns "
            "WHERE table_name = ? COLLATE NOCASE",
            [name],
        ).fetchone()
        if not geometry:
            raise BusyError(f"{self.path} has no layer {name}. Restore it.")
        columns = self._connection.execute("SELECT * FROM pragma_table_info(?)", [name]).fetchall()
        id_column = next((column["name"] for column in columns if column["pk"]), "rowid")
        types = {column["name"]: column["type"].upper() for column in columns}
        attributes = {c: kind for c, kind in types.items() if c not in (id_column, geometry[0])}
        return FeatureTable(name, id_column, geometry[0], geometry[1], geometry[2], attributes)

    def row(self, table: FeatureTable, fid: int) -> Row | None:
        """Return the geometry and the attributes of a feature, or None if there is no such one."""
        query = f"SELECT * FROM {_quoted(table.name)} WHERE {_quoted(table.id_column)} = ?"
        found = self._connection.execute(query, [fid]).fetchone()
        columns = table.geometry_column, *table.types
        return {column: found[column] for column in columns} if found else None

    def values(self, table: FeatureTable, column: str) -> dict[int, Any]:
        """Return each feature's value in one column, by its id."""
        query = f"SELECT {_quoted(table.id_column)}, {_quoted(column)} FROM {_quoted(table.name)}"
        return dict(self._connection.execute(query).fetchall())

    def next_id(self, table: FeatureTable) -> int:
        """Return a feature id that the layer has never had."""
        query = f"SELECT max({_quoted(table.id_column)}) FROM {_quoted(table.name)}"
        highest = [self._connection.execute(query).fetchone()[0]]
        if "sqlite_sequence" in self._table_names():
            query = "SELECT max(seq) FROM sqlite_sequence WHERE name = ?"
            highest.append(self._connection.execute(query, [table.name]).fetchone()[0])
        return 1 + max(int(number or 0) for number in highest)

    def begin(self) -> None:
        """Begin a transaction that no other program can delay. Without `commit`, it is undone."""
        self._connection.execute("BEGIN EXCLUSIVE")

    def commit(self) -> None:
        """Save all changes since `begin`."""
        self._connection.execute("COMMIT")

    def insert(self, table: FeatureTable, fid: int, row: Row) -> None:
        """Add a feature, and any column that the layer lacks for it."""
        self._extend_layer(table, row)
        columns = ", ".join(map(_quoted, [table.id_column, *row]))
        statement = f"INSERT INTO {_quoted(table.name)} ({columns}) VALUES (?{', ?' * len(row)})"
        self._connection.execute(statement, [fid, *row.values()])

    def update(self, table: FeatureTable, fid: int, row: Row) -> None:
        """Set some values of a feature, and add any column that the layer lacks for them."""
        self._extend_layer(table, row)
        columns = ", ".join(f"{_quoted(column)} = ?" for column in row)
        self._connection.execute(
            f"UPDATE {_quoted(table.name)} SET {columns} WHERE {_quoted(table.id_column)} = ?",
            [*row.values(), fid],
        )

    def delete(self, table: FeatureTable, fid: int) -> None:
        """Remove a feature."""
        statement = f"DELETE FROM {_quoted(table.name)} WHERE {_quoted(table.id_column)} = ?"
        self._connection.execute(statement, [fid])

    def replace_column(self, table: FeatureTable, column: str, sql_type: str) -> None:
        """Give a layer a column of that type, in place of any other one of that name."""
        alter = f"ALTER TABLE {_quoted(table.name)}"
        present = {name.lower(): kind for name, kind in table.types.items()}.get(column.lower())
        if present not in (None, sql_type):
            self._connection.execute(f"{alter} DROP {_quoted(column)}")
        if present != sql_type:
            self._connection.execute(f"{alter} ADD {_quoted(column)} {sql_type}")

    def drop_column(self, table: FeatureTable, column: str) -> None:
        """Remove a column from a layer."""
        self._connection.execute(f"ALTER TABLE {_quoted(table.name)} DROP {_quoted(column)}")

    def rename_column(self, table: FeatureTable, column: str, name: str) -> None:
        """Give a layer's column another name."""
        change = f"RENAME {_quoted(column)} TO {_quoted(name)}"
        self._connection.execute(f"ALTER TABLE {_quoted(table.name)} {change}")

    def digest(self) -> str:
        """Return a digest of all tables' columns and rows, which merely opening the file keeps."""
        # Records of outputs hold this digest, so the rows keep this spelling.
        return stream_digest(ascii(record).encode() for record in self._records())

    def seal(self) -> None:
        """Store the `digest` as the layers' description, so that a later change is noticed."""
        self._connection.execute("UPDATE gpkg_contents SET description = ?", [self._seal()])

    def is_sealed(self) -> bool:
        """Tell whether the file holds just what it held at `seal`."""
        rows = self._connection.execute("SELECT DISTINCT description FROM gpkg_contents")
        return [description for (description,) in rows] == [self._seal()]

    def _records(self) -> Iterator[object]:
        for name in self._table_names():
            if not name.startswith(("rtree_", "sqlite_", "gpkg_contents", "gpkg_ogr_contents")):
                rows = self._connection.execute(f"SELECT * FROM {_quoted(name)}")
                yield [name, *(column[0] for column in rows.description)]
                yield from map(tuple, rows)

    def _seal(self) -> str:
        return f"agriuq wrote {self.digest()[:16]}"

    def _table_names(self) -> list[str]:
        query = "SELECT name FROM sqlite_master WHERE type = 'table' ORDER BY name"
        return [name for (name,) in self._connection.execute(query)]

    def _extend_layer(self, table: FeatureTable, row: Row) -> None:
        """Add the columns that a row needs, and widen the layer's stated extent to hold it."""
        present = {name.lower() for name in (table.geometry_column, *self.table(table.name).types)}
        for column, value in row.items():
            if column.lower() not in present:
                declared = f"{_quoted(column)} {column_type(value)}"
                self._connection.execute(f"ALTER TABLE {_quoted(table.name)} ADD {declared}")
        if envelope := _envelope(row.get(table.geometry_column)):
            self._connection.execute(
                "UPDATE gpkg_contents SET min_x = min(min_x, ?), max_x = max(max_x, ?), "
                "min_y = min(min_y, ?), max_y = max(max_y, ?) WHERE table_name = ?",
                [*envelope, table.name],
            )


@contextmanager
def open_geopackage(path: Path) -> Iterator[GeoPackage]:
    """Open a GeoPackage, and roll back what a killed program has left half written.

    pyogrio must not open the same file meanwhile: it has an SQLite of its own, and closing the file
    there would drop this one's locks.
    """
    path.stat()  # SQLite would create a file that is missing.
    try:
        with closing(sqlite3.connect(path, _SECONDS_TO_WAIT, isolation_level=None)) as connection:
            connection.row_factory = sqlite3.Row
            _add_spatial_functions(connection)
            connection.execute("SELECT count(*) FROM sqlite_master")
            yield GeoPackage(path, connection)
    except sqlite3.Error as error:
        if "locked" in str(error):
            raise BusyError(
                f"Another program, such as QGIS, is writing to {path}. Save your edits there."
            ) from error
        raise UserError(
            f"{path} cannot be edited ({first_line(error)}). Check its columns' constraints, its "
            "permissions and the free disk space."
        ) from error


def is_users_geopackage(path: Path) -> bool:
    """Tell whether a file exists, and is other than a GeoPackage that is sealed and unchanged.

    It raises `BusyError` if a GIS has the file open.
    """
    if not path.exists():
        return False
    release_geopackage(path)
    try:
        with open_geopackage(path) as package:
            return not package.is_sealed()
    except BusyError:
        raise
    except UserError:
        return True


def column_type(value: object) -> str:
    """Return the SQL type of a new column for values such as this one."""
    return _COLUMN_TYPES.get(type(value), "TEXT")


def _quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def _add_spatial_functions(connection: sqlite3.Connection) -> None:
    """Define the functions with which a GeoPackage's triggers keep its spatial index."""
    connection.create_function("ST_IsEmpty", 1, lambda value: _envelope(value) is None)
    for place, name in enumerate(_ENVELOPE_FUNCTIONS):

        def edge(value: Any, place: int = place) -> float | None:
            envelope = _envelope(value)
            return envelope[place] if envelope else None

        connection.create_function(name, 1, edge)


def _envelope(value: bytes | None) -> tuple[float, ...] | None:
    """Return a stored geometry's least and greatest x and then y, or None if it is empty."""
    if not value or value[3] & _EMPTY:
        return None
    if value[3] & 0b1110:
        return struct.unpack_from("<4d" if value[3] & _LITTLE_ENDIAN else ">4d", value, 8)
    left, bottom, right, top = shapely.from_wkb(value[8:]).bounds
    return None if np.isnan(left) else (left, right, bottom, top)
