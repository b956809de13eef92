"""`fanin accumulate`: the accumulator on files, with no server."""

from collections.abc import Sequence
from contextlib import ExitStack, closing
from pathlib import Path

from ..backends.embedded.core import Core
from ..backends.settings import wall_clock_ms
from ..engine.records import Output
from ..schemas.commands import REPLY
from ..schemas.topics import Topics
from .lines import open_lines, read_lines
from .output import counted, note, print_lines


def accumulate(paths: Sequence[str], folder: Path | None) -> int:
    topics, failures = Topics(), 0

    def show(replies: list[Output]) -> int:
        texts = [reply.value or b"" for reply in replies]
        print_lines(texts)
        return sum(b'"ok":false' in text and not REPLY.decode(text).ok for text in texts)

    with ExitStack() as stack:
        # All are opened first: a typing error in the last must not leave the first ones applied.
        files = [read_lines(path, stack.enter_context(open_lines(path))) for path in paths]
        core = stack.enter_context(closing(Core(topics, folder, wall_clock_ms)))
        for batches in files:
            for lines in batches:
                failures += show(
                    core.take(topics.commands, [(None, text, ()) for _, text in lines])
                )
        failures += show(core.stop_all_merges())
        while core.sweep():
            pass
    if failures:
        note(f"{counted(failures, 'command')} failed")
    return 1 if failures else 0
