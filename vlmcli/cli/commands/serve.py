"""`vlmcli serve`."""

from __future__ import annotations

import logging
import sys
from importlib.util import find_spec
from typing import Annotated

import typer

from vlmcli.cli.arguments.options import DETAIL, ENGINE, MODEL, SAMPLING, with_settings
from vlmcli.cli.terminal import output
from vlmcli.errors import UsageError
from vlmcli.images.info import MAX_MEGAPIXELS
from vlmcli.settings import Settings
from vlmcli.system.installer import install_command
from vlmcli.system.textfiles import printable
from vlmcli.system.units import GIB, KIB, format_bytes, parse_amount


@with_settings(MODEL, DETAIL, SAMPLING, ENGINE)
def serve(
    settings: Settings,
    host: Annotated[
        str, typer.Option("--host", metavar="ADDRESS", help="Any but a loopback address needs --api-key.")
    ] = "127.0.0.1",
    port: Annotated[int, typer.Option("--port", metavar="N", min=0, max=65535, help="0 picks a free one.")] = 8080,
    api_key: Annotated[
        str | None, typer.Option("--api-key", metavar="KEY", envvar="VLMCLI_API_KEY", help="Clients must send this.")
    ] = None,
    host_names: Annotated[
        list[str] | None,
        typer.Option("--allow-host", metavar="NAME", help="Another name for this server. May be repeated."),
    ] = None,
    origins: Annotated[
        list[str] | None,
        typer.Option("--allow-origin", metavar="ORIGIN", help="Let pages from here call it. May be repeated."),
    ] = None,
    image_hosts: Annotated[
        list[str] | None,
        typer.Option("--allow-image-host", metavar="HOST[:PORT]", help="Fetch image URLs from here. May be repeated."),
    ] = None,
    max_body: Annotated[
        str | None,
        typer.Option("--max-body", metavar="SIZE", help="The largest request. Default: 1/32 of --ram, up to 32M."),
    ] = None,
    max_images: Annotated[
        int, typer.Option("--max-images", metavar="N", min=1, help="The most images or pages in a request.")
    ] = 16,
    max_megapixels: Annotated[
        int, typer.Option("--max-megapixels", metavar="N", min=1, max=MAX_MEGAPIXELS, help="The largest image.")
    ] = 100,
    max_queue: Annotated[
        int, typer.Option("--max-queue", metavar="N", min=1, help="The most requests, waiting or running.")
    ] = 64,
) -> None:
    """Serve an OpenAI-compatible API. The sampling and detail options are defaults that a request may change.

    \b
    Examples:
      vlmcli serve --ram 2G
      VLMCLI_API_KEY=secret vlmcli serve --host 0.0.0.0 --port 8000
    """
    if not (find_spec("starlette") and find_spec("uvicorn")):
        raise UsageError(
            f"The server needs the extra vlmcli[server]. Add it with `{install_command('starlette uvicorn')}`."
        )
    from vlmcli.server.guard import Access
    from vlmcli.server.limits import Limits
    from vlmcli.server.listen import serve_forever
    from vlmcli.server.remote import ImageHosts

    origins = [origin.lower().rstrip("/") for origin in origins or ()]
    access = Access(host.strip("[]"), api_key, tuple(host_names or ()), tuple(origins))
    body_bytes = _body_bytes(max_body) if max_body else None
    limits = Limits.within(
        settings, body_bytes=body_bytes, images=max_images, megapixels=max_megapixels, queue=max_queue
    )
    _show_logs(settings.verbose)

    with output.progress() as progress:

        def on_ready(model: str, url: str, notices: list[str]) -> None:
            progress.clear(for_good=True)
            for notice in notices:
                output.notice(notice)
            output.notice(
                f"A request may have {format_bytes(limits.body_bytes)} and {limits.images} images of "
                f"{limits.megapixels} megapixels; the queue holds {limits.queue}."
            )
            # Even with -q: after --port 0 there is no other way to learn it.
            print(f"vlmcli: Serving {printable(model)} at {url}", file=sys.stderr, flush=True)

        serve_forever(settings, port, limits, access, ImageHosts(image_hosts or ()), progress, on_ready)


def _body_bytes(given: str) -> int:
    try:
        size = parse_amount(given).size
    except ValueError:
        size = 0
    if not 64 * KIB <= size <= GIB:
        raise UsageError(f"--max-body must be a size from 64K to 1G, such as 20M, not {given!r}.")
    return size


class _ErrorLines(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        output.error(record.getMessage().strip())


def _show_logs(verbose: bool) -> None:
    """Only -v shows tracebacks, and a line for each request."""
    if verbose:
        logging.basicConfig(level=logging.INFO, format="%(message)s")
    else:
        logging.basicConfig(level=logging.ERROR, handlers=[_ErrorLines()])
