"""Reading and writing the mesh files that PyBullet loads."""

from pathlib import Path

import numpy as np

from hal.values import Array

STL_HEADER_BYTES = 84
STL_RECORD = np.dtype([("normal", "<f4", 3), ("corners", "<f4", (3, 3)), ("attributes", "<u2")])


def encode_stl(triangles: Array) -> bytes:
    """Return a binary STL file of `triangles`, of shape (count, 3, 3)."""
    normals = np.cross(triangles[:, 1] - triangles[:, 0], triangles[:, 2] - triangles[:, 0])
    records = np.zeros(len(triangles), STL_RECORD)
    records["normal"], records["corners"] = normals / (np.linalg.norm(normals, axis=1)[:, None] + 1e-18), triangles
    return len(records).to_bytes(4, "little").rjust(STL_HEADER_BYTES, b"\0") + records.tobytes()


def read_vertices(path: str | Path) -> Array:
    """Return the (count, 3) vertices of a binary STL or an OBJ file. The result is empty for any other file."""
    path = Path(path)
    try:
        if path.suffix.lower() == ".stl":
            records = np.frombuffer(path.read_bytes(), STL_RECORD, offset=STL_HEADER_BYTES)
            return records["corners"].reshape(-1, 3).astype(float)
        if path.suffix.lower() == ".obj":
            rows = [line.split()[1:4] for line in path.read_bytes().splitlines() if line.startswith((b"v ", b"v\t"))]
            return np.array(rows, float).reshape(-1, 3)
    except OSError, ValueError:
        pass
    return np.zeros((0, 3))
