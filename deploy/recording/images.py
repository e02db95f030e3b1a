"""Encoding camera images. Recordings use lossless PNG, so that a replay gives the policy identical inputs."""

import struct

import cv2
import numpy as np
from isal import isal_zlib

from hal.errors import BadInput
from hal.rig import MAX_IMAGE_SIZE
from hal.values import Image

JPEG_QUALITY = 70
DEFLATE_LEVEL = 2
PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"
PNG_RGB_COLOR_TYPE = 2
PNG_SUB_FILTER = 1  # A scanline stores each pixel's difference from its left neighbor.


def encode_png(image: Image) -> bytes:
    """Return the RGB `image` as PNG."""
    # OpenCV's encoder would spend most of its time in zlib, which is several times slower than ISA-L.
    height, width, _ = image.shape
    rows, scanlines = image.reshape(height, -1), np.empty((height, 1 + 3 * width), np.uint8)
    scanlines[:, 0], scanlines[:, 1:4] = PNG_SUB_FILTER, rows[:, :3]
    np.subtract(rows[:, 3:], rows[:, :-3], out=scanlines[:, 4:])
    header = struct.pack(">IIBBBBB", width, height, 8, PNG_RGB_COLOR_TYPE, 0, 0, 0)
    chunks = (b"IHDR", header), (b"IDAT", isal_zlib.compress(scanlines.data, DEFLATE_LEVEL)), (b"IEND", b"")
    return PNG_SIGNATURE + b"".join(
        len(data).to_bytes(4) + kind + data + isal_zlib.crc32(kind + data).to_bytes(4) for kind, data in chunks
    )


def decode_png(png: bytes) -> Image:
    """Return the RGB image in `png`. Raises `BadInput` if it is damaged or exceeds `MAX_IMAGE_SIZE`."""
    # The size in the header is checked first, because OpenCV would allocate up to a billion pixels.
    has_header = png[12:16] == b"IHDR" and len(png) > 24
    is_size_valid = has_header and max(struct.unpack(">II", png[16:24])) <= MAX_IMAGE_SIZE
    image = cv2.imdecode(np.frombuffer(png, np.uint8), cv2.IMREAD_COLOR_RGB) if is_size_valid else None
    if image is None:
        raise BadInput(f"a camera frame in the recording is damaged, or over the limit of {MAX_IMAGE_SIZE} pixels")
    return np.asarray(image, np.uint8)


def convert_to_jpeg(png: bytes, max_size: int) -> bytes:
    """Return a JPEG thumbnail of `png` with at most `max_size` pixels per side."""
    image = cv2.cvtColor(decode_png(png), cv2.COLOR_RGB2BGR)
    if (scale := max_size / max(image.shape)) < 1:
        image = cv2.resize(image, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
    options = [cv2.IMWRITE_JPEG_QUALITY, JPEG_QUALITY, cv2.IMWRITE_JPEG_OPTIMIZE, 1]
    return cv2.imencode(".jpg", image, options)[1].tobytes()
