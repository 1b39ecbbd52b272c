"""Parses URLs whose credentials may be unencoded, and redacts those from messages."""

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from urllib.parse import quote, unquote

from streamface.errors import UsageError

SCHEME = re.compile(r"[A-Za-z][A-Za-z0-9+.-]+://")
_HOST_PORT = r"(?P<host>\[[0-9A-Za-z:.%]+\]|[\w.*-]*)(?P<port>:\d+)?(?=/|\?\w+=|\?[^@]*$|$)"
_IP_ADDRESS = re.compile(r"\d+(\.\d+){3}|\[.*|localhost")
_QUALIFIED_HOST = re.compile(r"\w\.\w|^\[|^localhost$")
_VARIABLE = re.compile(r"\$\{(\w+)\}")
_URL_IN_TEXT = re.compile(SCHEME.pattern + r"[^\s\"]*[^\s\"'.,:;)\]]")
_IPV6_HOST_PORT = re.compile(r"\[[0-9A-Fa-f:.]+\](:\d+)?")
_KNOWN_SCHEME = r"(?:https?|rtsps?|rtmps?|rtp|srt|udp|tcp|ftp)"
_LEADING_SCHEME = re.compile(rf"(?i)\W*{_KNOWN_SCHEME}[:;/\\]+")
_LEADING_HOST = re.compile(r"(?:[\w-]+(?:\.[\w-]+)+|localhost|[\w-]+(?=:\d+/))(?::\d+)?/")
_URL_SYNTAX = re.compile(
    rf"""(?isx)
      \b{_KNOWN_SCHEME} (?: \s*[:;] | [/\\]{{2}} )  # a scheme with wrong punctuation
    | \w\w [:;] [/\\] | ^\w* // | :// | \]:?\d*/   # a misspelled scheme, or an IPv6 host
    | :(?![/\\]) .* @ | \w\w: .* @                # credentials; `C:\\` is a drive
    | [?&] .* = | /.*\? | (?:pass\w*|pwd|token|key|secret) =  # parameters
    """
)

# Parsed URLs and their redactions. No pattern can delimit a URL that has spaces or quotes.
_redactions: dict[str, str] = {}


@dataclass(frozen=True)
class Url:
    """The components of a URL, not percent-decoded."""

    scheme: str
    host: str
    port: str
    """Empty, or with its colon."""
    userinfo: str = field(repr=False)
    path_and_query: str = field(repr=False)
    """The path and the query. Many cameras and services take a password or a key there."""

    @property
    def redacted(self) -> str:
        """The scheme, host and port, which are safe to log."""
        return f"{self.scheme}://{self.host}{self.port}"

    def list_encodings(self) -> list[str]:
        """Return the URLs to try in FFmpeg, which percent-decodes credentials once.

        There are two if the credentials can be read both as encoded and as literal text.
        """
        if not self.userinfo:
            return [self.redacted + self.path_and_query]
        interpretations = [self.userinfo]
        if not re.search(r"%(?![0-9A-Fa-f]{2})", self.userinfo):
            interpretations.insert(0, unquote(self.userinfo, errors="surrogateescape"))
        return [
            f"{self.scheme}://{quote(userinfo, safe=':', errors='surrogateescape')}"
            f"@{self.host}{self.port}{self.path_and_query}"
            for userinfo in dict.fromkeys(interpretations)
        ]


def is_url(text: str) -> bool:
    """Return whether `text` is a URL, or `${NAME}` for a URL in an environment variable."""
    return bool(SCHEME.match(text) or _VARIABLE.fullmatch(text))


def parse_url(text: str) -> Url:
    """Split a URL whose password may contain any character, encoded or not."""
    url = _split_url(text)
    if url is None:
        # The example is split, or `redact_urls` would redact it like any other URL.
        raise UsageError(
            f"A URL has no valid host and port. After {text.partition(':')[0]}:// "
            "write user:password@host:port/path."
        )
    if url.redacted != text.rstrip("/"):
        _redactions.update(dict.fromkeys([text, *url.list_encodings()], url.redacted))
    return url


def expand_variables(text: str) -> str:
    """Replace each `${NAME}` in a URL with that environment variable, percent-encoded.

    A variable that is the whole URL, all that follows the scheme, or an IPv6 host is not encoded.
    """

    def expand_variable(match: re.Match[str]) -> str:
        if match[1] not in os.environ:
            raise UsageError(f"A source uses ${{{match[1]}}}. Set that environment variable.")
        value = os.environ[match[1]]
        prefix, suffix = text[: match.start()], text[match.end() :]
        is_whole_url = not suffix and (not prefix or SCHEME.fullmatch(prefix))
        if is_whole_url or _IPV6_HOST_PORT.fullmatch(value):
            return value
        # A colon is valid in credentials, paths and queries, and `host:port` needs it.
        return quote(value, safe=":", errors="surrogateescape")

    return _VARIABLE.sub(expand_variable, text)


def redact_urls(text: str) -> str:
    """Reduce each URL in `text` that may contain a secret to its scheme, host and port."""
    for secret_url in sorted(_redactions, key=len, reverse=True):
        text = text.replace(secret_url, _redactions[secret_url])

    def redact_match(match: re.Match[str]) -> str:
        url = _split_url(match[0])
        if url is None:
            return match[0].partition("//")[0] + "//..." if "@" in match[0] else match[0]
        has_secret = url.userinfo or url.scheme.startswith(("rtsp", "rtmp", "srt"))
        return (
            url.redacted
            if has_secret or re.search("(?i)pass|pwd", url.path_and_query)
            else match[0]
        )

    return _URL_IN_TEXT.sub(redact_match, text)


def redact_argument(argument: str) -> str:
    """Redact an argument that may be a mistyped URL. A path is returned unchanged.

    A malformed URL has no reliable structure, so only its leading scheme or host is kept.
    """
    first_segment = re.split(r"[/\\]", argument)[0]
    has_host = _LEADING_HOST.match(argument) and not os.path.isdir(first_segment)
    if not has_host and not _URL_SYNTAX.search(argument):
        return argument
    prefix = _LEADING_SCHEME.match(argument)
    if prefix is None and "@" not in argument:
        prefix = _LEADING_HOST.match(argument)
    return (prefix[0] if prefix else "") + "..."


def redact_arguments(message: str, arguments: Iterable[str]) -> str:
    """Redact each of the command-line `arguments` that `message` quotes."""
    for argument in sorted(arguments, key=len, reverse=True):
        value = argument.partition("=")[2] if argument.startswith("--") else argument
        if (redacted_value := redact_argument(value)) != value:
            message = message.replace(value, redacted_value).replace(
                repr(value)[1:-1], redacted_value
            )
    return message


def _split_url(text: str) -> Url | None:
    scheme, _, tail = text.partition("://")
    address = re.match(_HOST_PORT, tail)
    # An @ may be part of the password or of the path. The text after it disambiguates.
    candidates = [
        candidate
        for candidate in re.finditer("@" + _HOST_PORT, tail)
        if candidate["port"] or candidate["host"].strip("0123456789")
    ]
    if address is None:
        unambiguous_matches = [
            candidate
            for candidate in candidates
            if candidate["port"] or _QUALIFIED_HOST.search(candidate["host"])
        ]
        address = (
            unambiguous_matches[0]
            if unambiguous_matches
            else candidates[-1]
            if candidates
            else None
        )
    elif address["port"] and not _IP_ADDRESS.fullmatch(address["host"]):
        # `user:123/abc@10.0.0.2` is ambiguous: its password starts like a port.
        unambiguous_matches = [
            candidate
            for candidate in candidates
            if candidate["port"] or _IP_ADDRESS.fullmatch(candidate["host"])
        ]
        address = (
            unambiguous_matches[0]
            if unambiguous_matches and "?" not in tail[: unambiguous_matches[0].start()]
            else address
        )
    if address is None:
        return None
    userinfo, path_and_query = tail[: address.start()], tail[address.end() :]
    return Url(scheme.lower(), address["host"], address["port"] or "", userinfo, path_and_query)
