"""`web_fetch` and `web_search`. Every request is made from inside the sandbox."""

import functools
import html.parser
import json
import re
import urllib.parse

from skillgate_jax.agent.calls import ToolCall
from skillgate_jax.agent.tool import (
    STRING,
    CallError,
    Tool,
    ToolResult,
    count_argument,
    text_argument,
)
from skillgate_jax.tasks.workspace import Sandbox

_SECONDS = 30
_MAX_PAGE_BYTES = 1_000_000
# Slim images have curl or Python, and often not both.
_GET = f"""set -o pipefail
if command -v curl >/dev/null; then curl -fsSLg --proto =http,https --url "$URL"
else python3 -c 'import os, shutil, sys, urllib.request as r
shutil.copyfileobj(r.urlopen(os.environ["URL"]), sys.stdout.buffer)'
fi | head -c {_MAX_PAGE_BYTES}"""
_UNSEEN = {"script", "style", "template", "svg"}
_INLINE = {"a", "b", "code", "em", "i", "small", "span", "strong", "sub", "sup", "u"}


def web_tools(search_url: str | None) -> dict[str, Tool]:
    """There is a search tool only if the user has named a service for it."""
    count = {"type": "integer"}
    tools = {"web_fetch": Tool(_fetch, "Get a page's text.", {"url": STRING}, {"maxChars": count})}
    if search_url:
        search = functools.partial(_search, search_url)
        tools["web_search"] = Tool(search, "Search the web.", {"query": STRING}, {"count": count})
    return tools


async def _get(url: str, sandbox: Sandbox) -> str:
    exit_code, output, timed_out = await sandbox.run(_GET, seconds=_SECONDS, env={"URL": url})
    if timed_out:
        raise CallError(f"no answer in {_SECONDS} s")
    if exit_code and len(output.encode()) < _MAX_PAGE_BYTES:  # A page that was cut is no failure.
        raise CallError(output.strip().rpartition("\n")[2])
    return output


async def _fetch(call: ToolCall, sandbox: Sandbox) -> ToolResult:
    url, limit = text_argument(call, "url"), count_argument(call, "maxChars")
    if not re.match("https?://", url, re.IGNORECASE):
        raise CallError("url must start with http:// or https://")
    page = await _get(url, sandbox)
    is_html = re.search(r"<!doctype html|<html|<body", page[:2000], re.IGNORECASE)
    return ToolResult((_PageText.of(page) if is_html else page)[:limit], ok=True)


async def _search(service: str, call: ToolCall, sandbox: Sandbox) -> ToolResult:
    query = urllib.parse.urlencode({"q": text_argument(call, "query"), "format": "json"})
    count = count_argument(call, "count") or 5
    answer = await _get(f"{service.rstrip('/').removesuffix('/search')}/search?{query}", sandbox)
    try:
        hits = json.loads(answer)["results"][:count]
        lines = [f"{hit['title']}\n{hit['url']}\n{hit.get('content') or ''}" for hit in hits]
    except ValueError, LookupError, TypeError, RecursionError:
        raise CallError("the search service gave no list of results") from None
    return ToolResult("\n\n".join(map(str.strip, lines)) or "no results", ok=True)


class _PageText(html.parser.HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self._parts: list[str] = []
        self._unseen = 0

    @classmethod
    def of(cls, page: str) -> str:
        parser = cls()
        try:
            parser.feed(f"{page}<p>")  # A last tag flushes the text before it.
        except AssertionError:  # How the parser refuses a malformed declaration.
            return page
        lines = (" ".join(line.split()) for line in "".join(parser._parts).splitlines())
        return "\n".join(filter(None, lines))

    def handle_starttag(self, tag: str, attrs: object) -> None:
        self._unseen += tag in _UNSEEN
        self._parts.append("" if tag in _INLINE else "\n")

    def handle_endtag(self, tag: str) -> None:
        self._unseen = max(0, self._unseen - (tag in _UNSEEN))
        self._parts.append("" if tag in _INLINE else "\n")

    def handle_data(self, data: str) -> None:
        self._parts.append("" if self._unseen else data)
