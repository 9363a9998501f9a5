"""Rising slices of long, one-dimensional arrays, decoded in the thread that wants them.

Zarr's event loop takes three times as long as the decoding itself. h5py inflates a third as fast
as ISA-L, and under one lock for all threads.
"""

from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

import numpy as np

from daskclust.storage.location import Location

Decoder = Callable[[int], Any]  # a chunk's plain bytes, or None to leave it to the library


class Chunks:
    def __init__(self, array: Any, decode: Decoder) -> None:
        self.shape, self._size, self._dtype = array.shape, array.chunks[0], array.dtype
        self._chunk = lru_cache(1)(partial(_values, array, decode, self._size, self._dtype))

    def __getitem__(self, span: slice) -> np.ndarray:
        size = self._size
        starts = range(span.start // size * size, span.stop, size)
        parts = [self._chunk(at // size)[max(span.start - at, 0) : span.stop - at] for at in starts]
        return np.concatenate([np.empty(0, self._dtype), *parts])


def _values(array: Any, decode: Decoder, size: int, dtype: np.dtype, number: int) -> np.ndarray:
    content = decode(number)
    if content is None:
        return array[number * size : (number + 1) * size]
    return np.frombuffer(content, dtype).reshape(size)


def zarr_decoder(store: Location, array: Any) -> Decoder | None:
    if not store.is_local or array.metadata.zarr_format != 2 or array.filters:
        return None

    def decode(number: int) -> Any:
        file = store / array.path / str(number)
        if not file.exists():
            return None
        content = file.read()
        for codec in array.compressors:
            content = codec.decode(content)
        return content

    return decode


def hdf5_decoder(array: Any) -> Decoder | None:
    """For gzip, as anndata and Cell Ranger write it."""
    from h5py import h5t, h5z

    settings = array.id.get_create_plist()
    filters = [settings.get_filter(n)[0] for n in range(settings.get_nfilters())]
    known = filters in ([h5z.FILTER_DEFLATE], [h5z.FILTER_SHUFFLE, h5z.FILTER_DEFLATE])
    if not known or array.ndim != 1 or array.id.get_type() != h5t.py_create(array.dtype):
        return None
    from isal import isal_zlib
    from numcodecs import Shuffle

    size, width = array.chunks[0], array.dtype.itemsize

    def decode(number: int) -> Any:
        try:
            skipped_filters, content = array.id.read_direct_chunk((number * size,))
        except (RuntimeError, OSError):  # such as a chunk that was never written
            return None
        if skipped_filters:
            return None
        content = isal_zlib.decompress(content, bufsize=size * width)
        return Shuffle(width).decode(content) if len(filters) > 1 else content

    return decode
