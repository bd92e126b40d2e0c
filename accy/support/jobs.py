"""Runs many independent jobs, on local processes or on the workers of a Dask cluster."""

import hashlib
import multiprocessing
import os
import pickle
import shutil
import signal
import sys
import tempfile
import threading
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError, Executor, Future, ProcessPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager
from functools import cache, lru_cache
from itertools import islice
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn, Protocol, TypeVar, cast

from accy.support import progress
from accy.support.diagnostics import Error, ToolError, UsageError

if TYPE_CHECKING:
    import distributed

Item = TypeVar("Item")
Result = TypeVar("Result")
Idle = Callable[[], None] | None

# Results are yielded in order, so this many jobs may be in flight behind a slow one.
MAX_IN_FLIGHT = 1024
CONNECT_SECONDS, IDLE_SECONDS = 15, 0.5
THREAD_VARIABLES = ("OMP_NUM_THREADS", "VECLIB_MAXIMUM_THREADS")
SOURCE_SUFFIXES = (".py", ".lark", ".sv", ".cpp", ".vlt")

_worker_thread = threading.local()


class WorkerDied:
    """Stands for the result of a job that kills every process that runs it."""


class Workers(Protocol):
    # How many jobs can run at once.
    count: int

    def map(
        self,
        function: Callable[[Item], Result],
        items: Iterable[Item],
        in_flight: int = MAX_IN_FLIGHT,
        idle: Idle = None,
    ) -> Iterator[Result | WorkerDied]:
        """Runs `function` on each item, and yields the results in order. A job may run more than once.

        The function, the items and the results are pickled. Bind large data that all jobs need to the function, which
        is sent only once to each worker. At most `in_flight` items are taken ahead of the results.
        `idle` is called now and then while a result is awaited.
        """


def check_workers(jobs: int | None, cluster: str | None) -> None:
    if jobs is not None and cluster is not None:
        raise UsageError("--jobs counts local processes, so it cannot go with --cluster")
    if jobs is not None and (not isinstance(jobs, Integral) or jobs < 1):
        raise UsageError(f"--jobs must be a whole number of at least 1, not {jobs!r}")


@contextmanager
def workers(jobs: int | None, cluster: str | None) -> Iterator[Workers]:
    """A pool of `jobs` local processes, by default one a core, or of the Dask scheduler's workers at `cluster`."""
    check_workers(jobs, cluster)
    pool = _Local(jobs or cores()) if cluster is None else _Cluster(cluster)
    try:
        yield pool
    finally:
        pool.close()


def cores() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


class _Local:
    def __init__(self, count: int) -> None:
        self.count, self.folder = count, tempfile.TemporaryDirectory(prefix="accy-")
        self.executor = self._started()

    def _started(self) -> Executor:
        context = multiprocessing.get_context("spawn")
        return ProcessPoolExecutor(self.count, context, _prepare_process, (self.folder.name,))

    def map(
        self,
        function: Callable[[Item], Result],
        items: Iterable[Item],
        in_flight: int = MAX_IN_FLIGHT,
        idle: Idle = None,
    ) -> Iterator[Result | WorkerDied]:
        source, waiting, futures = iter(items), deque[Item](), deque[Future[Path]]()
        folder = Path(self.folder.name)
        pickled, suspect = _saved(function, folder), False
        while True:
            waiting.extend(islice(source, in_flight - len(waiting)))
            if not waiting:
                return
            try:
                # A death takes the whole pool with it. Run alone, the oldest job shows whether it was the cause.
                for item in list(islice(waiting, len(futures), 1 if suspect else None)):
                    with _inherited_settings():
                        futures.append(self.executor.submit(_run_in_process, pickled, _saved(item, folder)))
                while idle and not wait([futures[0]], IDLE_SECONDS).done:
                    idle()
                yield cast(Result, _taken(futures.popleft().result()))
            except BrokenProcessPool:
                self.executor.shutdown()
                self.executor, futures = self._started(), deque()
                if not suspect:
                    suspect = True
                    continue
                yield WorkerDied()
            suspect = False
            waiting.popleft()

    def close(self) -> None:
        # Python 3.14 is the first with terminate_workers.
        processes = list(self.executor._processes.values())  # type: ignore[attr-defined]
        for process in processes:
            process.terminate()
        self.executor.shutdown(cancel_futures=True)
        self.folder.cleanup()


@contextmanager
def _inherited_settings() -> Iterator[None]:
    """What a process that starts meanwhile inherits, since it imports NumPy before it runs any code of ours.

    Its BLAS has one thread, unless the user chose otherwise, and Ctrl-C cannot reach it while it starts.
    """
    unset = [name for name in THREAD_VARIABLES if name not in os.environ]
    os.environ.update(dict.fromkeys(unset, "1"))
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        yield
    finally:
        for name in unset:
            del os.environ[name]
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def _saved(value: object, folder: Path) -> Path:
    """Values travel in files: a process that ends halfway through a long message would hang the pool's pipe."""
    with tempfile.NamedTemporaryFile(dir=folder, delete=False) as file:
        pickle.dump(value, file, pickle.HIGHEST_PROTOCOL)
    return Path(file.name)


def _taken(path: Path) -> object:
    value = pickle.loads(path.read_bytes())
    path.unlink()
    return value


def _prepare_process(folder: str) -> None:
    def exit_with_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            shutil.rmtree(folder, ignore_errors=True)
            os.kill(os.getpid(), signal.SIGTERM)

    # The parent takes Ctrl-C, and then asks each job to stop, which lets it end a Verilator build.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=exit_with_parent, daemon=True).start()
    # Standard output is for the command's results.
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    progress.silence()


@lru_cache(maxsize=1)
def _unpickled(path: Path) -> Callable[[object], object]:
    return cast(Callable[[object], object], pickle.loads(path.read_bytes()))


def _run_in_process(function: Path, item: Path) -> Path:
    def leave(*_: object) -> NoReturn:
        raise SystemExit

    try:
        # Only in a job: a process that unwinds from the pool's queue leaves half a message for the next.
        signal.signal(signal.SIGTERM, leave)
        return _saved(_unpickled(function)(_taken(item)), item.parent)
    except SystemExit:
        # The pool would report it as the job's result, and go on to the next.
        os._exit(1)
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)


class _Cluster:
    def __init__(self, address: str) -> None:
        try:
            import distributed
        except ImportError:
            raise ToolError(
                "--cluster needs Dask", notes=["install it with `pip install 'accy[distributed]'`"]
            ) from None
        self.address, self.killed = address, distributed.KilledWorker
        try:
            self.client = distributed.Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
        except (OSError, ValueError) as error:
            raise Error(f"cannot reach a Dask scheduler at {address}: {error}") from None
        try:
            self._require_a_worker()
        except Error:
            self.close()
            raise
        self.count = max(1, sum(self.client.nthreads().values()))

    def map(
        self,
        function: Callable[[Item], Result],
        items: Iterable[Item],
        in_flight: int = MAX_IN_FLIGHT,
        idle: Idle = None,
    ) -> Iterator[Result | WorkerDied]:
        source, futures = iter(items), deque["distributed.Future[object]"]()
        with warnings.catch_warnings():
            # Dask advises scattering large data, but that is lost with its worker, and a task's result is not.
            warnings.filterwarnings("ignore", "Sending large graph")
            pickled = self.client.submit(bytes, pickle.dumps(function), pure=False)
        while True:
            for item in islice(source, in_flight - len(futures)):
                futures.append(self.client.submit(_run_on_worker, source_digest(), pickled, item, pure=False))
            if not futures:
                return
            try:
                yield cast(Result, self._result(futures.popleft(), idle))
            except self.killed:
                yield WorkerDied()
            except CancelledError:
                raise Error(f"lost the connection to the Dask scheduler at {self.address}") from None

    def _result(self, future: "distributed.Future[object]", idle: Idle) -> object:
        while True:
            try:
                return future.result(timeout=IDLE_SECONDS if idle else CONNECT_SECONDS)
            except TimeoutError:
                if not future.done():
                    if idle:
                        idle()
                    self._require_a_worker()
                elif future.status == "error":
                    raise

    def _require_a_worker(self) -> None:
        try:
            self.client.wait_for_workers(1, timeout=CONNECT_SECONDS)
        except TimeoutError:
            how = f"start one with `dask worker {self.address} --nthreads 1`"
            raise Error(f"the Dask scheduler at {self.address} has no workers", notes=[how]) from None

    def close(self) -> None:
        self.client.close()


@cache
def source_digest() -> str:
    """A hash of the compiler's and the RTL's sources, as this process first found them."""
    digest, package = hashlib.sha256(), Path(__file__).parents[1]
    for folder, folders, files in os.walk(package, followlinks=True):
        folders.sort()
        for name in sorted(files):
            if name.endswith(SOURCE_SUFFIXES):
                digest.update(hashlib.sha256(Path(folder, name).read_bytes()).digest())
    return digest.hexdigest()


def _run_on_worker(digest: str, function: bytes, item: object) -> object:
    if digest != source_digest():
        raise ToolError(
            "a Dask worker has other sources of accy than this command, so its answers would be about those",
            notes=["install the same accy on each worker, and start it again"],
        )
    progress.silence()
    # A function keeps what it has loaded from one job to the next, and that may not be shared between threads.
    if getattr(_worker_thread, "pickled", None) != function:
        _worker_thread.function, _worker_thread.pickled = pickle.loads(function), function
    return _worker_thread.function(item)
