"""The examples in the docs are run.

A `console` block is typed into bash, and must print what it shows, where `...` stands for anything. A
`python` or `java` block is run, and a `yaml` block is checked as nodes and saved as `nodes.yaml`. A block
that names a file must equal it, and `json` after a schema must be what a record of that decodes to. A
page may say `<!-- tested on: kafka -->` or `server`. On Kafka, the topics named `shop.…` are made for it.
"""

import os
import re
import subprocess
import sys
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import pytest

from fanin.backends.registry.protoc import serialized
from fanin.client.testing import Driver
from fanin.engine.serdes.kinds import make_serde
from fanin.engine.serdes.serde import Schema

from .servers.deployment import clean_environment
from .servers.programs import program, run_java
from .servers.site import embedded_site
from .support import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```(\w+) ?(\S*)\n(.*?)^```$", re.M | re.S)
# The nodes with which a page shows events that wait for their turn.
LEFT_WAITING = ["delivery"]


def shown_as(expected):
    return ".*".join(map(re.escape, expected.split("...")))


class Reader:
    """Someone who follows a page from the top, in a folder of their own."""

    def __init__(self, folder, env, settle):
        self._folder, self._env, self._settle = folder, env, settle
        self._functions = ""
        (folder / "examples").symlink_to(ROOT / "examples")

    def console(self, text):
        steps, setup = re.findall(r"^\$ (.*)\n((?:[^$].*\n)*)", text, re.M), self._functions
        for command, expected in steps:
            if "() {" in command:
                self._functions += command + "\n"
            if command.startswith("cd ") or "() {" in command:
                setup += command + "\n"
                continue
            tools = [
                Path(program(name, package)).parent
                for name, package in {"kcat": "kafkacat", "jq": "jq", "curl": "curl"}.items()
                if name in setup + command
            ]
            path = os.pathsep.join(
                map(str, [Path(sys.executable).parent, *tools, self._env["PATH"]])
            )
            printed = self._run(["bash", "-c", setup + command], PATH=path).stdout
            assert re.fullmatch(shown_as(expected), printed, re.S), f"$ {command}\n{printed}"
            if re.search(r"\b(fanin send|kcat -P)\b", command):
                self._settle()

    def python(self, text):
        done = self._run([sys.executable, "-c", text])
        assert done.returncode == 0, done.stdout

    def java(self, text):
        (self._folder / "Example.java").write_text(text)
        assert '"outcome":"merged"' in run_java(str(self._folder / "Example.java"))

    def yaml(self, text):
        (self._folder / "nodes.yaml").write_text(text)
        Driver(self._folder / "nodes.yaml")

    def avsc(self, text):
        self._serde = make_serde(Schema("AVRO", text, {}))

    def proto(self, text):
        self._serde = make_serde(serialized(Schema("PROTOBUF", text, {})))

    def json(self, text):
        if serde := vars(self).pop("_serde", None):
            assert serde.decode(serde.encode(text.encode())).decode() == text.strip()

    def _run(self, command, **env):
        output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        return subprocess.run(command, cwd=self._folder, env=self._env | env, timeout=120, **output)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_examples(page, request, tmp_path):
    text, env, settle = page.read_text(), clean_environment(), lambda: None
    for _, path, block in BLOCK.findall(text):
        assert not path or block == (ROOT / path).read_text()
    with ExitStack() as stack:
        if "tested on: kafka" in text:
            deployment = request.getfixturevalue("deployment")
            for worker in (deployment.worker("join"), deployment.worker("accumulator")):
                worker.wait_until_ready()
            shop = set(re.findall(r"topic: shop\.(\w+)", text))
            env |= deployment.env
            settle = partial(deployment.drain, but=LEFT_WAITING, also=shop)
            text = text.replace("localhost:9092", env["FANIN_KAFKA"]).replace(
                '"shipping', f'"{deployment.prefix}'
            )
            for name in shop:
                deployment.create_topic(name)
                text = text.replace(f"shop.{name}", deployment.topic(name))
            text = re.sub(r"\bfanin(?=\.(events|merged)\b)", deployment.prefix, text)
        elif "tested on: server" in text:
            env |= {
                "FANIN_URL": stack.enter_context(embedded_site(tmp_path)).server.url,
                "FANIN_TOKEN": "a-token",
            }
        reader = Reader(tmp_path, env, settle)
        for language, path, block in BLOCK.findall(text):
            if not path and hasattr(reader, language):
                getattr(reader, language)(block)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_links(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        headings = re.findall(r"^#+ (.*)", target.read_text(), re.M) if anchor else []
        assert not anchor or anchor in [
            re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings
        ]


def test_ci_runs_the_readmes_test_command():
    assert (ROOT / ".ci/run").read_text().splitlines()[-1] in (
        ROOT / "README.md"
    ).read_text().splitlines()
