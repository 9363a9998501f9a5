"""Compile loops with numba, and cache their machine code safely."""

import functools
import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

DIGEST_DIGITS = 10


def _digest_of_maths() -> str:
    sources = sorted(Path(__file__).parent.glob("*.py"))
    digest = hashlib.sha256(b"".join(source.read_bytes() for source in sources))
    return digest.hexdigest()[:DIGEST_DIGITS]


_MATHS_DIGEST = _digest_of_maths()


class _Kernel:
    """It stands for a compiled function, and imports numba only when that is first needed.

    Commands that only read a result then start a tenth sooner.
    """

    def __init__(self, function: Callable[..., Any], options: dict[str, Any]) -> None:
        functools.update_wrapper(self, function)
        self._function = function
        self._options = options

    @functools.cached_property
    def compiled(self) -> Any:
        import numba

        try:
            return numba.njit(cache=True, **self._options)(self._function)
        except RuntimeError:  # numba found no writable folder for its cache.
            return numba.njit(**self._options)(self._function)

    @property
    def _numba_type_(self) -> Any:
        """numba asks for this when another kernel calls this one."""
        import numba

        return numba.typeof(self.compiled)

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        return self.compiled(*arguments, **keywords)

    def __reduce__(self) -> str:
        """Workers find it by its name, and so use their own cache."""
        return self._function.__name__


def kernel(function: Callable[..., Any], **options: Any) -> Callable[..., Any]:
    """Compile a serial loop that releases the GIL, since parallelism belongs to the tasks.

    A kernel may use the kernels and constants of its own file and of `maths`, and no others.
    """
    # numba watches only the kernel's own file, but it names the cache after the kernel. So with
    # this name, a change anywhere in `maths` reaches every caller.
    function.__qualname__ += f"_{_MATHS_DIGEST}"
    return _Kernel(function, options | {"nogil": True, "error_model": "numpy"})


def summing_kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a loop whose sums may be reordered. The order is fixed for one type of CPU."""
    return kernel(function, fastmath={"reassoc"})


def cache_in(folder: str) -> None:
    """Give numba a folder for whatever is defined from now on."""
    import numba

    numba.config.CACHE_DIR = folder
