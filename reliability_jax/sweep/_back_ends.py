"""Open Zarr's back end for an address, and put its failures in words."""

import asyncio
import atexit
import weakref
from contextlib import suppress
from typing import Any, NoReturn

from zarr.core.sync import sync
from zarr.storage import FsspecStore

from reliability_jax._errors import InputError
from reliability_jax.sweep._address import Address, shown_address, without_secrets

_PACKAGES = {"s3": "s3fs", "s3a": "s3fs", "gs": "gcsfs", "gcs": "gcsfs"}
_CLOSING_SECONDS = 0.2


class Denied(InputError, PermissionError):
    """A bucket's credentials are missing, or were refused."""


class _Bucket(FsspecStore):
    async def delete(self, key: str) -> None:
        """Zarr's own reads `run[1]` as a pattern that matches `run1`, and hides S3's refusals."""
        self._check_writable()
        with suppress(FileNotFoundError):
            await self.fs._rm_file(f"{self.path}/{key}")


def store_at(address: str) -> FsspecStore:
    """For reading only."""
    scheme, shown = address.partition("://")[0], shown_address(address)
    is_s3 = _PACKAGES.get(scheme) == "s3fs"
    # A client that is shared would keep the credentials and the endpoint of its first use.
    options: dict[str, Any] = {"skip_instance_cache": True}
    if is_s3:
        options["max_concurrency"] = 1  # else each read first asks for the size
    try:
        store = _Bucket.from_url(address, options, read_only=True)
        if is_s3:
            sync(_close_when_unused(store.fs))
    except ImportError as error:
        package = _PACKAGES.get(scheme.rpartition("::")[2])
        remedy = f"pip install {package}" if package else f"{error} (with fsspec)"
        raise InputError(f"the store at {shown} needs another package: {remedy}") from None
    except ValueError as error:
        reason = without_secrets(str(error), address)
        raise InputError(f"Zarr cannot open the address {shown}: {reason}") from None
    except Exception as error:
        raise_explained(error, "reach", address)
    store.path = store.path.rstrip("/")  # gcsfs keeps a last slash, and Zarr then lists nothing
    # A listing that is remembered would hide what others have written since.
    getattr(store.fs, "sync_fs", store.fs).dircache.use_listings_cache = False
    return store


async def _close_when_unused(s3: Any) -> None:
    """Nobody else closes s3fs's connections, which lazy results need for as long as they live."""
    client, loop = await s3.set_session(), asyncio.get_running_loop()

    def close() -> None:
        if loop.is_running():
            with suppress(TimeoutError):
                asyncio.run_coroutine_threadsafe(client.close(), loop).result(_CLOSING_SECONDS)

    atexit.register(weakref.finalize(s3, close))  # before Zarr stops its loop


def raise_explained(error: Exception, verb: str, address: Address) -> NoReturn:
    """Raise an OSError that says what could not be done where, and what to do."""
    reason = getattr(error, "strerror", None) or str(error) or type(error).__name__
    failure = f"could not {verb} {shown_address(address)}: {without_secrets(reason, address)}"
    failure = " ".join(failure.split()).rstrip(".")
    # A traceback would show whatever secrets the back end quoted.
    cause = error if shown_address(address) == str(address) else None
    if isinstance(address, str) and _is_about_credentials(error):
        raise Denied(
            f"{failure}. Give credentials that may read, write, list and delete there, as the "
            "cloud's own tools take them (AWS_PROFILE, GOOGLE_APPLICATION_CREDENTIALS, ...)"
        ) from cause
    message = f"{failure}. What it held is safe: mend that, and run the same call again to resume"
    number = error.errno if isinstance(error, OSError) else None
    raise (OSError(number, message) if number else OSError(message)) from cause


def _is_about_credentials(error: Exception) -> bool:
    """s3fs and gcsfs share no class for it."""
    refused = isinstance(error, PermissionError) or getattr(error, "code", None) in (401, 403)
    kind = type(error).__name__
    is_named = any(word in kind for word in ("Credential", "Profile", "Token", "Refresh"))
    return refused or is_named or str(error).startswith(("Forbidden", "Anonymous caller"))
