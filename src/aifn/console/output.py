"""Writing results and reports to files, so that nothing that was there is lost by mistake."""

import base64
import codecs
import contextlib
import glob
import os
import re
import shutil
import tempfile
from pathlib import Path
from typing import Any

from aifn.console.failures import Failure
from aifn.functions.content import DataContent, is_content
from aifn.functions.results.result_type import any_to_json
from aifn.host.hosted import HostedFunction
from aifn.schema import text as json_text
from aifn.schema.shape import Shape

CASE_SUFFIXES = (".aifn.yaml", ".aifn.yml")
_CASE_FILE_KEYS = (rb"""(?m)^[{\s]*["']?version["']?: *["']?1\b""", rb"""\bcases["']?:""")


def refuse_case_file(path: Path) -> None:
    """Refuse to write output over saved cases, known by their file's name or by its contents."""
    is_named = any(each.name.lower().endswith(CASE_SUFFIXES) for each in (path, path.resolve()))
    start = _start_of(path).removeprefix(codecs.BOM_UTF8).lstrip(b"\xff\xfe")
    if is_named or all(re.search(key, start) for key in _CASE_FILE_KEYS):
        raise Failure("usage", f"{path} is a case file, and output is never written over one")


def _start_of(path: Path) -> bytes:
    with contextlib.suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                return file.read(1 << 16).replace(b"\0", b"")  # So that UTF-16 reads as ASCII.
    return b""


def check_writable(path: Path) -> None:
    """Refuse an output file before the call, while no result can be lost."""
    try:
        if path.is_dir():
            raise IsADirectoryError(0, "it is a folder")
        if path.exists() and not os.access(path, os.W_OK):
            raise PermissionError(0, "it is read-only")
        if path.is_file() or not path.exists():
            tempfile.TemporaryFile(dir=path.resolve().parent).close()
    except OSError as error:
        raise Failure("usage", f"cannot write to {path}: {error.strerror}") from None


def save(result: Any, function: HostedFunction, path: Path) -> tuple[list[Path], Any]:
    """Write a result. Return the files, and the result with their names in place of the data."""
    parts = list(result) if isinstance(result, list | tuple) else [result]
    binary = [part for part in parts if isinstance(part, DataContent)] if is_content(result) else []
    if not binary:
        write_whole(path, _as_bytes(result, function))
        return [path], None
    files = [
        path.with_stem(f"{path.stem}-{n}") if n > 1 else path for n in range(1, len(binary) + 1)
    ]
    for file in files[1:]:
        refuse_case_file(file)
    names = iter(files)
    rest = []
    for part in parts:
        if isinstance(part, DataContent):
            file = next(names)
            write_whole(file, part.data)
            rest.append({"type": "data", "media_type": part.media_type, "file": str(file)})
        else:
            rest.append(any_to_json(part))
    return files, rest if isinstance(result, list | tuple) else rest[0]


def holds_bytes(result: object, function: HostedFunction) -> bool:
    """Return whether a result is the base64 of the bytes that its tool returned."""
    schema = function.return_json_schema
    return isinstance(result, str) and schema is not None and Shape.of(schema).is_binary


def _as_bytes(result: Any, function: HostedFunction) -> bytes:
    if holds_bytes(result, function):
        with contextlib.suppress(ValueError):  # The tool returned text after all.
            return base64.b64decode(result, validate=True)
    is_text = isinstance(result, str) and function.writes_text
    text = result if is_text else json_text.dumps(any_to_json(result, function.limits), indent=2)
    return (text if text.endswith("\n") else f"{text}\n").encode(errors="backslashreplace")


def make_way_for(path: Path) -> None:
    """Make a report's folder if it is missing, and refuse a file that cannot be written."""
    with contextlib.suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
    check_writable(path)


def refuse_to_replace(path: Path, mark: bytes, what: str) -> None:
    """Refuse to write a report over a file whose start lacks the mark of an earlier one."""
    refuse_case_file(path)
    make_way_for(path)
    start = _start_of(path)
    if start.strip() and mark not in start:
        raise Failure("usage", f"{path} is there already, and is not {what}; remove it first")


def write_or_fail(path: Path, data: bytes) -> None:
    """Write a file, or raise the `Failure` that says why not."""
    try:
        write_whole(path, data)
    except OSError as error:
        raise Failure("output", f"cannot write to {path}: {error.strerror}") from None


def write_whole(path: Path, data: bytes) -> None:
    """Replace a file whole or not at all. A device or a pipe is simply written to."""
    if path.exists() and not path.is_file():
        path.write_bytes(data)
        return
    path = path.resolve()
    _remove_stale_drafts(path)
    draft = path.with_name(f".{path.name[:100]}.{os.getpid()}.tmp")
    try:
        draft.touch()
        if path.exists():
            shutil.copymode(path, draft)
        with draft.open("wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def _remove_stale_drafts(path: Path) -> None:
    """Remove the drafts of this file that were left by a process which was killed."""
    for draft in path.parent.glob(f".{glob.escape(path.name[:100])}.*.tmp"):
        import psutil  # There is hardly ever one.

        writer = draft.name.removeprefix(f".{path.name[:100]}.").removesuffix(".tmp")
        if re.fullmatch("[0-9]{1,9}", writer) and not psutil.pid_exists(int(writer)):
            draft.unlink(missing_ok=True)
