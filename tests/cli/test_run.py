import gzip
import json
import os
import platform
import pty
import select
import shutil
import subprocess
import sys
import sysconfig
import termios
from pathlib import Path

import pytest

from fanin import engine
from tests.servers.deployment import FANIN, fanin
from tests.support import NO_COMPILER, ROOT, copy_of_project, event, node

NODES, EVENTS = ROOT / "examples/checkout/nodes.yaml", ROOT / "examples/checkout/events.jsonl"
AS_JSON = json.dumps(node("checkout", ["payment", "inventory"], timeoutSeconds=120), indent="\t")
HAS_HEADERS = Path(sysconfig.get_path("include"), "Python.h").exists()
CAN_USE_ZIG = (
    HAS_HEADERS and sys.platform == "linux" and platform.machine() in ("x86_64", "aarch64")
)


@pytest.fixture(scope="module")
def clean():
    return fanin("run", NODES, EVENTS).stdout


def written(path, content):
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


@pytest.mark.parametrize(
    ("name", "wanted"),
    [
        ("checkout", [("order-17", "merged", None), ("order-18", "timed_out", None)]),
        (
            "if-else",
            [
                ("ticket-1", "merged", [{"team": "payments"}]),
                ("ticket-2", "merged", [{"place": 12}]),
            ],
        ),
        ("scatter-gather", [("doc-7", "merged", ["Summary", "Findings", "Appendix"])]),
    ],
)
def test_examples(name, wanted):
    done = fanin(
        "run", ROOT / f"examples/{name}/nodes.yaml", ROOT / f"examples/{name}/events.jsonl"
    )
    results = map(json.loads, done.stdout.splitlines())
    assert [(r["executionId"], r["outcome"], r.get("bundles")) for r in results] == wanted
    assert done.returncode == 0


SAVED = {
    "bom": lambda text: b"\xef\xbb\xbf" + text.encode(),
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "cr": lambda text: text.replace("\n", "\r"),
    "blank lines": lambda text: "\n" + text.replace("\n", "\n  \n"),
    "no last break": lambda text: text.rstrip(),
}


@pytest.mark.parametrize("save", SAVED.values(), ids=SAVED)
def test_files_as_people_save_them(save, clean, tmp_path):
    events = written(tmp_path / "events.jsonl", save(EVENTS.read_text()))
    for name, text in (("nodes.yml", NODES.read_text()), ("NODES.JSON", AS_JSON)):
        assert fanin("run", written(tmp_path / name, save(text)), events).stdout == clean


@pytest.mark.parametrize(
    ("name", "text"), [("nodes.yaml", NODES.read_text()), ("nodes.json", AS_JSON)]
)
def test_nodes_in_utf_16(name, text, clean, tmp_path):
    assert fanin("run", written(tmp_path / name, text.encode("utf-16")), EVENTS).stdout == clean


def test_yaml_is_1_2(tmp_path):
    nodes = written(
        tmp_path / "nodes.yaml",
        "---\n_id: n\ninputNodes: [{nodeId: NO}]\nbusinessHours: {holidays: [2026-12-24]}\n"
        "fieldMapping: {at: 17:00, n: 010, price: 1.50, on: 2026-12-24, 7: .5}\n---\n_id: other\n",
    )
    done = fanin("run", nodes, "-", stdin=json.dumps(event("NO")))
    assert '[{"at":"17:00","n":10,"price":1.50,"on":"2026-12-24","7":0.5}]' in done.stdout


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60))


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("n.yaml", "", "no nodes"),
        ("n.yaml", "name: x", "_id: is required"),
        ("n.yaml", "_id: a\nmode: first\nmode: wait_all", "duplicate key"),
        ("n.json", '{"_id": "a", "_id": "b"}', "_id: is given twice"),
        ("n.json", '{"_id": "a",}', "line 1"),
        ("n.yaml", "_id: a\ninputNodes:\n\t- nodeId: A", "line 3"),
        ("n.yaml", "_id: a\nfieldMapping:\n  x: {{ A.b }}", "quotes"),
        ("n.yaml", "_id: a\ntimeoutSeconds: .inf", ".inf"),
        ("n.yaml", "_id: a\ntimeoutSeconds: 2w", "timeoutSeconds"),
        ("n.yaml", "_id: a\nname: caf\xe9".encode("latin-1"), "UTF-8"),
        ("n.yaml", "&a [*a]", "alias"),
        ("n.yaml", "_id: a\nisActive: !!bool maybe", "not YAML"),
        ("n.yaml", "_id: a b", "letters, digits"),
        ("n.yaml", BOMB, "aliases"),
        ("n.yaml", "nodes: []", "nodes: unknown field"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_a_bad_nodes_file_names_the_cause(name, content, cause, tmp_path):
    done = fanin("run", written(tmp_path / name, content), EVENTS)
    assert (done.returncode, done.stdout) == (2, "")
    assert name in done.stderr
    assert cause in done.stderr


@pytest.mark.parametrize(
    ("content", "status", "cause"),
    [
        (EVENTS.read_text().encode("utf-16"), 2, "UTF-16"),
        (gzip.compress(EVENTS.read_bytes(), mtime=0), 2, "gunzip"),
        (json.dumps([event("A")], indent=1)[:-1], 2, "events: the file starts as an array"),
        (json.dumps(event("A")) + ",\n" + json.dumps(event("B")), 1, "no commas between them"),
        (
            json.dumps(event("A", receivedAt="2025-05-01T12:00:00")),
            1,
            "events:1: invalid_event: receivedAt: the time has no offset",
        ),
        (json.dumps(event("A", receivedAt=True)), 1, "RFC 3339"),
        (json.dumps(event("A", payload="é"), ensure_ascii=False).encode("cp1252"), 1, "not UTF-8"),
        (b"\n" + b"x" * 30_000_000, 1, "events:2: too_large"),
        (json.dumps(event("\x1b[2J", to="checkout")), 1, "\\x1b[2J"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_a_bad_events_file_names_the_cause(content, status, cause, tmp_path):
    done = fanin("run", NODES, written(tmp_path / "events", content))
    assert (done.returncode, done.stdout) == (status, "")
    assert cause in done.stderr


def test_a_missing_file_stops_it_before_any_result(tmp_path):
    done = fanin("run", NODES, EVENTS, tmp_path / "absent.jsonl")
    assert (done.returncode, done.stdout) == (2, "")
    assert "absent.jsonl: No such file" in done.stderr


def test_a_line_without_a_time_has_that_of_the_line_before(tmp_path):
    first = written(
        tmp_path / "a",
        json.dumps(event("payment", to="checkout", receivedAt="2025-05-01T12:00:00Z")),
    )
    done = fanin("run", NODES, first, "-", stdin=json.dumps(event("inventory", to="checkout")))
    assert '"outcome":"merged","completedAt":"2025-05-01T12:00:00.000Z"' in done.stdout


def test_a_progress_bar_shows_on_a_terminal():
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (24, 80))
    os.set_blocking(ours, False)
    command = [*FANIN, "run", NODES, "-"]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, stderr=theirs
    ) as child:
        shown = b""
        while b"reading" not in shown:
            child.stdin.write(EVENTS.read_bytes())
            child.stdin.flush()
            if select.select([ours], [], [], 0.05)[0]:
                shown += os.read(ours, 4096)
    os.close(ours)
    os.close(theirs)
    assert child.returncode == 0


def test_this_install_is_compiled_if_it_could_be():
    is_editable = "site-packages" not in engine.__file__
    compiler = os.environ.get("CC", sysconfig.get_config_var("CC")).split()[0]
    has_compiler = shutil.which(compiler) or (CAN_USE_ZIG and "CC" not in os.environ)
    can_compile = compiler != "false" and has_compiler and HAS_HEADERS
    assert engine.is_compiled() == bool(can_compile and not is_editable)


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_it_runs_when_compiling_fails(source, clean, tmp_path):
    def call(*command):
        subprocess.run(command, cwd=tmp_path, check=True, capture_output=True, env=NO_COMPILER)

    copy, uv = copy_of_project(tmp_path), [sys.executable, "-m", "uv"]
    call(*uv, "venv", "--python", sys.executable, "venv")
    if source == "wheel":
        call(*uv, "build", "--python", sys.executable, "--out-dir", "dist", copy)
        (target,) = (tmp_path / "dist").glob("*.whl")
    else:
        git = ["git", "-C", copy, "-c", "user.name=test", "-c", "user.email=test@example.com"]
        for step in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "All"]):
            call(*git, *step)
        target = f"git+{copy.as_uri()}"
    call(*uv, "pip", "install", "--python", "venv", target)
    shutil.rmtree(copy)
    assert (
        fanin("run", NODES, EVENTS, program=[tmp_path / "venv/bin/fanin"], cwd=tmp_path).stdout
        == clean
    )
    assert list((tmp_path / "venv").glob("lib/*/site-packages/fanin/backends/redis/lua/load.lua"))
    assert not list((tmp_path / "venv").glob("lib/*/site-packages/fanin/**/*.so"))


@pytest.mark.skipif(not CAN_USE_ZIG, reason="the build fetches no compiler on this machine")
def test_a_machine_with_no_compiler_fetches_one(clean, tmp_path):
    def uv(*command):
        env = {name: value for name, value in os.environ.items() if name != "CC"}
        env |= {"PATH": str(tmp_path), "MYPYC_OPT_LEVEL": "0", "MYPYC_DEBUG_LEVEL": "0"}
        subprocess.run([sys.executable, "-m", "uv", *command], cwd=tmp_path, check=True, env=env)

    copy = copy_of_project(tmp_path)
    # All the modules would take minutes, and show nothing more.
    script = (copy / "setup.py").read_text()
    (copy / "setup.py").write_text(script.replace("in COMPILED]", "in ['engine/step.py']]"))
    uv("venv", "--python", sys.executable, "venv")
    uv("pip", "install", "--python", "venv", copy)
    assert list((tmp_path / "venv").glob("lib/*/site-packages/fanin/engine/step.*.so"))
    program = [tmp_path / "venv/bin/fanin"]
    assert fanin("run", NODES, EVENTS, program=program, cwd=tmp_path).stdout == clean


def test_samples_for_a_topic_may_have_keys_and_headers_and_codes_keep_their_zeros(tmp_path):
    reading = (
        "{nodeId: A, topic: t, where: {headers.v: 02}, statusFrom: value, statuses: {00: success}}"
    )
    nodes = written(tmp_path / "nodes.yaml", f"_id: n\ninputNodes: [{reading}]")
    samples = [
        {"topic": "t", "key": key, "headers": {"v": "02"}, "value": value}
        for key, value in ((1, "00"), (2, None))
    ]
    done = fanin("run", nodes, "--topic", "t=-", stdin="\n".join(map(json.dumps, samples)))
    assert [json.loads(line)["executionId"] for line in done.stdout.splitlines()] == ["1"]
