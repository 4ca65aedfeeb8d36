"""What a GIS does to a GeoPackage, through SQLite alone and with no code of agriuq."""

import sqlite3
import struct
import subprocess
import sys
from contextlib import closing, contextmanager

import shapely

_HOLDER = """
import sqlite3, sys
connection = sqlite3.connect(sys.argv[1], isolation_level=None)
for name in ("IsEmpty", "MinX", "MaxX", "MinY", "MaxY"):
    connection.create_function("ST_" + name, 1, lambda _: 0)
connection.execute("PRAGMA journal_mode = WAL")
connection.execute("SELECT * FROM gpkg_contents").fetchall()
print(flush=True)
for statement in sys.stdin:
    connection.execute(statement).fetchall()
    print(flush=True)
"""


def connect(file):
    connection = sqlite3.connect(file, isolation_level=None)
    connection.create_function("ST_IsEmpty", 1, lambda blob: blob is None)
    for name, place in (("MinX", 0), ("MinY", 1), ("MaxX", 2), ("MaxY", 3)):
        connection.create_function(f"ST_{name}", 1, lambda b, at=place: shape_of(b).bounds[at])
    return closing(connection)


def sql(file, statement, *values):
    with connect(file) as connection:
        return connection.execute(statement, values).fetchall()


def shape_of(blob):
    return shapely.from_wkb(blob[8 + (0, 32, 48, 48, 64)[blob[3] >> 1 & 7] :])


def add_feature(file, layer, shape, **values):
    """Insert a feature, and return its id."""
    ((srs,),) = sql(file, "SELECT srs_id FROM gpkg_contents WHERE table_name = ?", layer)
    blob = struct.pack("<2sBBi", b"GP", 0, 1, srs) + shapely.to_wkb(shape)
    columns, marks = ", ".join(["geom", *values]), ", ?" * len(values)
    with connect(file) as connection:
        statement = f"INSERT INTO {layer} ({columns}) VALUES (?{marks})"
        return connection.execute(statement, [blob, *values.values()]).lastrowid


def add_style(file):
    sql(file, "CREATE TABLE layer_styles (id INTEGER PRIMARY KEY, styleQML TEXT)")
    sql(file, "INSERT INTO layer_styles VALUES (1, '<qgis/>')")


def schema(file):
    return sql(file, "SELECT name, sql FROM sqlite_master ORDER BY name")


@contextmanager
def held_open(file):
    """Hold a file in WAL mode in another process, as QGIS does in edit mode.

    It yields the process, with a method `run` for a statement.
    """
    command = [sys.executable, "-c", _HOLDER, file]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as gis:

        def run(statement):
            print(statement, file=gis.stdin, flush=True)
            assert gis.stdout.readline() == "\n"

        assert gis.stdout.readline() == "\n"
        gis.run = run
        yield gis
