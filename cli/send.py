"""`fanin send`."""

import asyncio
from collections.abc import Sequence
from contextlib import ExitStack

from ..backends.interface import Backend
from ..schemas.errors import Invalid, Unavailable
from ..schemas.events import parse_event
from .lines import Line, layout_hint, open_lines, read_lines
from .output import counted, note


async def send(backend: Backend, paths: Sequence[str]) -> int:
    """A bad line is reported and the rest are sent, so that only it has to be sent again."""
    sent = refused = 0
    with ExitStack() as stack:
        files = [(path, stack.enter_context(open_lines(path))) for path in paths]
        for path, file in files:
            for lines in read_lines(path, file):
                events = [text for line in lines if (text := _valid(path, line))]
                try:
                    if events:
                        await backend.send(events)
                except Unavailable as error:
                    doubt = f"{path}: lines from {lines[0][0]} on may not have been sent"
                    raise Unavailable(f"{error}\n{doubt}") from None
                sent, refused = sent + len(events), refused + len(lines) - len(events)
                await asyncio.sleep(0)
    note(
        f"sent {counted(sent, 'event')}"
        + (f"; {counted(refused, 'line')} refused" if refused else "")
    )
    return 1 if refused else 0


def _valid(path: str, line: Line) -> bytes | None:
    number, text = line
    try:
        parse_event(text)
    except Invalid as problem:
        note(f"{path}:{number}: invalid_event: {problem}{layout_hint(text)}")
        return None
    return text
