"""Short ways to write nodes and events, and to run the rules on them."""

import json
import os
import shutil
from pathlib import Path

from fanin.engine.joins.rules import JoinRules
from fanin.engine.local import LocalRunner, MemoryStore
from fanin.engine.nodes.catalog import Catalog
from fanin.engine.nodes.changes import define
from fanin.engine.records import Record, header
from fanin.engine.state import END_OF_TIME_MS
from fanin.schemas.jsontext import dumps, loads
from fanin.schemas.nodes import parse_node
from fanin.schemas.topics import Topics

ROOT = Path(__file__).parents[1]
TOPICS = Topics()
# For building the project quickly, as plain Python.
NO_COMPILER = os.environ | {"CC": "false"}
START_MS = 1_746_100_800_000  # 2025-05-01T12:00:00Z


def cases(*names):
    return [
        case for name in names for case in loads((ROOT / f"tests/cases/{name}.json").read_bytes())
    ]


def copy_of_project(folder):
    """Building leaves files behind, so it is done on a copy."""
    left_out = shutil.ignore_patterns(".*", "build", "fanin-data", "*.egg-info", "__pycache__")
    return shutil.copytree(ROOT, folder / "copy", ignore=left_out)


def node(_id="n", inputs="AB", **fields):
    listed = [{"nodeId": name} if isinstance(name, str) else name for name in inputs]
    return {"_id": _id, "inputNodes": listed, **fields}


def chained(name):
    return {"nodeType": "merge-node", "nodeId": name}


def event(branch=None, execution="e", to="n", **fields):
    named = (
        {} if branch is None else {"branchIndex" if isinstance(branch, int) else "nodeId": branch}
    )
    return {"mergeNodeId": to, "executionId": execution, **named, **fields}


def time_is_up(execution="e", to="n"):
    """An event that times its join out at once, however long those before it have taken."""
    return event(None, execution, to, type="open", deadline=1)


def catalog_of(*nodes):
    empty = Catalog(TOPICS)
    return empty.after(define(empty, [parse_node(fields) for fields in nodes], START_MS))


def record(value, at=0, offset=0, topic=TOPICS.events, key=None, headers=()):
    text = value if value is None or isinstance(value, bytes) else dumps(value)
    return Record(topic, f"{topic}:0", offset, START_MS + at, key, text, headers)


def reason(output):
    return (header(output.headers, "fanin.reason") or b"").decode() or None


class Joins:
    """The join rules in memory. Times are milliseconds after `START_MS`."""

    def __init__(self, *nodes):
        self.catalog = catalog_of(*nodes)
        self.store = MemoryStore()
        self.outputs = []
        self._runner = LocalRunner(JoinRules(self.catalog), self.store)
        self._offset = 0
        self.may_fault = False

    def change(self, *nodes, apply_to_pending=False, at=0):
        parsed = [parse_node(fields) for fields in nodes]
        write = define(self.catalog, parsed, START_MS, apply_to_pending=apply_to_pending)
        self.use(self.catalog.after(write))
        for migration in self._runner.rules.migrations():
            waiting = [k for k in self.store.entries if k.startswith(migration.entries + b"\0")]
            self._keep(self._runner.migrate(migration, waiting, START_MS + at))
        return self

    def use(self, catalog):
        self.catalog, self._runner.rules = catalog, JoinRules(catalog)

    def send(self, *values, at=0, **options):
        return self._keep(self.steps_for(*values, at=at, **options))

    def steps_for(self, *values, at=0, **options):
        records = [record(value, at, self._offset + n, **options) for n, value in enumerate(values)]
        self._offset += len(values)
        return self._runner.take(records)

    def advance(self, to=None):
        return self._keep(self._runner.advance(END_OF_TIME_MS if to is None else START_MS + to))

    @property
    def results(self):
        return [json.loads(output.value) for output in self.outputs if not reason(output)]

    @property
    def outcomes(self):
        return [result["outcome"] for result in self.results]

    @property
    def reasons(self):
        return [reason(output) for output in self.outputs if reason(output)]

    def _keep(self, steps):
        for step in steps:
            assert self.may_fault or not step.stats.faults, step.stats.faults
            self.outputs += step.outputs
        return self
