"""An executor on a dask.distributed scheduler."""

from collections.abc import Iterator
from concurrent.futures import CancelledError, Executor
from contextlib import contextmanager
from importlib.metadata import version

from lensfold.runtime.errors import InputError, LensfoldError
from lensfold.runtime.progress import notify
from lensfold.runtime.version import __version__

_PATIENCE = 4  # seconds


@contextmanager
def scheduled(address: str | None) -> Iterator[Executor | None]:
    """The executor of the scheduler at this address, or none without one."""
    if not address:
        yield None
        return
    try:
        from distributed import Client, KilledWorker
    except ImportError:
        raise InputError(
            "--scheduler needs Dask: install lensfold with its extra, as in `pip install '.[dask]'`"
        ) from None
    try:
        client = Client(address, timeout=_PATIENCE, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"no Dask scheduler answers at {address} ({error})") from None
    with client:
        if not (versions := client.run(version, "lensfold", on_error="return")):
            notify(f"Waiting for workers to join {address}.")
        for worker, found in versions.items():
            if found != __version__:
                raise InputError(f"the Dask worker {worker} needs lensfold {__version__}, and has: {found}")
        try:
            yield client.get_executor(pure=False)
        except (CancelledError, KilledWorker) as error:
            cause = f"the Dask cluster at {address} failed ({error!r})"
            raise LensfoldError(f"{cause}; run the same command again to go on from the finished tasks") from None
