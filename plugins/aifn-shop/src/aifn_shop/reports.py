"""A tool whose result is an image."""

import struct
import zlib

import aifn
from aifn_shop.database import Db

_WIDTH, _BAR, _GAP = 320, 24, 8
_PAPER, _INK = b"\xff\xff\xff", b"\x2b\x6c\xb0"


@aifn.tool(read_only=True)
def sales_chart(db: Db) -> aifn.DataContent:
    """Draw the pieces sold as a PNG bar chart, with a bar for each product in order of its code."""
    query = (
        "SELECT coalesce(sum(quantity), 0) FROM products LEFT JOIN lines USING (sku) "
        "GROUP BY sku ORDER BY sku"
    )
    sold = [count for (count,) in db.execute(query)]
    gap = [_PAPER * _WIDTH] * _GAP
    rows = list(gap)
    for count in sold:
        length = max(1, (_WIDTH - 2 * _GAP) * count // max(*sold, 1))
        rows += [_PAPER * _GAP + _INK * length + _PAPER * (_WIDTH - _GAP - length)] * _BAR + gap
    return aifn.DataContent(_png(rows), "image/png")


def _png(rows: list[bytes]) -> bytes:
    """Encode rows of RGB pixels, which spares the example an imaging library."""
    header = struct.pack(">IIBBBBB", _WIDTH, len(rows), 8, 2, 0, 0, 0)
    pixels = zlib.compress(b"".join(b"\0" + row for row in rows))
    chunks = (b"IHDR" + header, b"IDAT" + pixels, b"IEND")
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
        for chunk in chunks
    )
