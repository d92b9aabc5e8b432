"""Reads the NATS URLs of docs/servers.md."""

import os
import ssl
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from nats.aio.client import RawCredentials

_FORM = "write nats://[USER:PASSWORD@]HOST[:PORT] or tls://, with commas between servers"
_OPTIONS = ("creds", "nkey", "ca", "cert", "key")


def nats_options(urls: str) -> dict[str, Any]:
    """Gives the arguments of nats-py's `connect`. Errors leave out the URL, as it may hold a password."""
    addresses, _, query = urls.partition("?")
    files = _files(query)
    options: dict[str, Any] = {"servers": [], **_login(files)}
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


def _login(files: dict[str, str]) -> dict[str, Any]:
    """Given a path, nats-py would trip over CRLF, and never return from a file that has no JWT."""
    texts = {name: Path(files[name]).read_text("utf-8-sig", "replace") for name in files.keys() & {"creds", "nkey"}}
    if texts and not find_spec("nkeys"):
        raise ValueError("a NATS login by creds or nkey needs the package's extra `nkeys`; install that too")
    if "creds" not in texts:
        return {"nkeys_seed_str": texts.get("nkey")}
    if not all(f"BEGIN {part}" in texts["creds"] for part in ("NATS USER JWT", "USER NKEY SEED")):
        raise ValueError(f"{files['creds']} lacks a user's JWT or seed; give creds a file of `nsc generate creds`")
    return {"user_credentials": RawCredentials(texts["creds"])}


def _tls(files: dict[str, str]) -> ssl.SSLContext:
    context = ssl.create_default_context(cafile=files.get("ca"))
    if "cert" in files:
        context.load_cert_chain(files["cert"], files["key"])
    return context
