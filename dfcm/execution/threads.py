"""Thread pools with cooperative cancellation, and the limit on BLAS threads."""

import threading
from concurrent.futures import CancelledError, ThreadPoolExecutor
from functools import cached_property

from dask.system import CPU_COUNT as CPU_COUNT
from threadpoolctl import ThreadpoolController

_thread_state = threading.local()


class CancellablePool(ThreadPoolExecutor):
    """A thread pool whose running tasks stop at their next call of `raise_if_cancelled`."""

    def __init__(self, thread_count: int) -> None:
        self._cancelled = threading.Event()
        super().__init__(thread_count, "dfcm", setattr, (_thread_state, "event", self._cancelled))

    def cancel(self) -> None:
        """Cancel all tasks, and wait for the threads to exit."""
        self._cancelled.set()
        self.shutdown(cancel_futures=True)

    @staticmethod
    def is_pool_thread() -> bool:
        """Whether the calling thread belongs to any such pool."""
        return hasattr(_thread_state, "event")


def raise_if_cancelled() -> None:
    """Tasks call this between batches, because a thread cannot be interrupted."""
    if CancellablePool.is_pool_thread() and _thread_state.event.is_set():
        raise CancelledError


class _BlasLimiter:
    """Limits BLAS to one thread while any engine is open, because idle BLAS threads spin."""

    def __init__(self) -> None:
        self._lock, self._holder_count = threading.Lock(), 0

    @cached_property
    def _libraries(self) -> ThreadpoolController:
        return ThreadpoolController().select(user_api="blas")

    def acquire(self) -> None:
        with self._lock:
            if not self._holder_count:
                self._limit = self._libraries.limit(limits=1)
            self._holder_count += 1

    def release(self) -> None:
        with self._lock:
            self._holder_count -= 1
            if not self._holder_count:
                self._limit.restore_original_limits()


blas_limiter = _BlasLimiter()
