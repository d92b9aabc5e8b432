"""Reads the NATS URLs of docs/servers.md."""

import os
import ssl
from typing import Any
from urllib.parse import unquote, urlsplit

_FORM = "write nats://[USER:PASSWORD@]HOST[:PORT] or tls://, with commas between servers"
_OPTIONS = ("creds", "nkey", "ca", "cert", "key")


def nats_options(urls: str) -> dict[str, Any]:
    """Gives the arguments of nats-py's `connect`. Errors leave out the URL, as it may hold a password."""
    addresses, _, query = urls.partition("?")
    files = _files(query)
    options: dict[str, Any] = {"servers": [], "user_credentials": files.get("creds"), "nkeys_seed": files.get("nkey")}
    for number, address in enumerate(map(str.strip, addresses.split(",")), 1):
        try:
            url = urlsplit(address if "://" in address else f"nats://{address}")
            port = url.port or 4222
        except ValueError:
            raise ValueError(f"NATS URL {number} has a bad host or port; {_FORM}") from None
        if url.scheme not in ("nats", "tls") or not url.hostname:
            raise ValueError(f"NATS URL {number} has a bad scheme or no host; {_FORM}")
        host = f"[{url.hostname}]" if ":" in url.hostname else url.hostname
        options["servers"].append(f"{url.scheme}://{host}:{port}")
        if url.password is not None:
            options.update(user=unquote(url.username or ""), password=unquote(url.password))
        elif url.username:
            options["token"] = unquote(url.username)
        if url.scheme == "tls" or files.keys() & {"ca", "cert"}:
            options["tls"] = _tls(files)
    return options


def _files(query: str) -> dict[str, str]:
    files = {}
    for option in filter(None, query.split("&")):
        name, _, path = option.partition("=")
        if name not in _OPTIONS:
            raise ValueError(f"the NATS URL has an unknown option after `?`; use {', '.join(_OPTIONS)}")
        files[name] = unquote(path)
        if not os.path.isfile(files[name]):
            raise ValueError(f"the NATS URL's option {name} names {files[name]!r}, which is no file; correct the path")
    if ("cert" in files) != ("key" in files):
        raise ValueError("the NATS URL has only one of the options cert and key; give both")
    return files


def _tls(files: dict[str, str]) -> ssl.SSLContext:
    context = ssl.create_default_context(cafile=files.get("ca"))
    if "cert" in files:
        context.load_cert_chain(files["cert"], files["key"])
    return context
