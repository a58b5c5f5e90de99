"""An aiohttp middleware that retries transient failures.

fsspec's own retries do not cover downloads, and they log the URL with its password or signature.
"""

import asyncio
from contextlib import suppress

import aiohttp
from urllib3.exceptions import InvalidHeader
from urllib3.util import Retry

RETRY_POLICY = Retry(
    total=4,
    backoff_factor=0.5,
    backoff_jitter=0.25,
    status_forcelist={408, 425, 429, *range(500, 600)} - {501, 505},  # those two are permanent
)
MAX_RETRY_AFTER_SECONDS = 120


async def retry_request(
    request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
) -> aiohttp.ClientResponse:
    """Return the first response that is not worth retrying, or the last that RETRY_POLICY allows.

    A failed HEAD is not repeated: some servers always fail it, and fsspec falls back to GET.
    """
    retry = RETRY_POLICY.new(total=0) if request.method == "HEAD" else RETRY_POLICY
    while True:
        try:
            response = await send(request)
        except aiohttp.ClientConnectionError as error:
            if not retry.total or isinstance(error, aiohttp.ClientSSLError):
                raise
            delay_seconds = 0.0
        else:
            if not retry.is_retry(request.method, response.status):
                return response
            delay_seconds = _parse_retry_after(response)
            if delay_seconds > MAX_RETRY_AFTER_SECONDS:
                return response
            if not retry.total:
                if request.method == "HEAD":
                    await asyncio.sleep(delay_seconds)  # before the GET that follows
                return response
            response.release()
        retry = retry.increment(request.method)
        await asyncio.sleep(max(delay_seconds, retry.get_backoff_time()))


def _parse_retry_after(response: aiohttp.ClientResponse) -> float:
    with suppress(KeyError, InvalidHeader, ValueError):
        return RETRY_POLICY.parse_retry_after(response.headers["Retry-After"])
    return 0
