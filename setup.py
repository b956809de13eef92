"""Compiles the modules that every event passes through. They are plain Python, and run without it."""

import logging
import os
import shlex
import shutil
import sys
import sysconfig
import tempfile
from contextlib import chdir
from importlib.util import find_spec
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.errors import CCompilerError, PlatformError

# None of these may define a class that msgspec decodes, as mypyc would erase its annotations.
COMPILED = [
    "backends/kafka/batches.py",
    "backends/kafka/decompressing.py",
    "backends/kafka/packing.py",
    "backends/kafka/unpacking.py",
    "backends/redis/bulk.py",
    "backends/redis/commands.py",
    "backends/redis/buckets.py",
    "engine/joins/admission.py",
    "engine/joins/arrivals.py",
    "engine/joins/bound.py",
    "engine/joins/bundles.py",
    "engine/joins/cache.py",
    "engine/joins/holding.py",
    "engine/joins/join.py",
    "engine/joins/lists.py",
    "engine/joins/machine.py",
    "engine/joins/markers.py",
    "engine/joins/packed.py",
    "engine/joins/past.py",
    "engine/joins/publishing.py",
    "engine/joins/rejections.py",
    "engine/joins/results.py",
    "engine/joins/routing.py",
    "engine/joins/rules.py",
    "engine/joins/shapes.py",
    "engine/joins/slots.py",
    "engine/joins/stats.py",
    "engine/joins/stored.py",
    "engine/joins/ties.py",
    "engine/joins/timers.py",
    "engine/joins/verdict.py",
    "engine/joins/versions.py",
    "engine/local.py",
    "engine/nodes/bindings.py",
    "engine/nodes/budget.py",
    "engine/nodes/calls.py",
    "engine/nodes/expressions.py",
    "engine/nodes/functions.py",
    "engine/nodes/keys.py",
    "engine/nodes/operations.py",
    "engine/nodes/paths.py",
    "engine/nodes/plan.py",
    "engine/nodes/publications.py",
    "engine/nodes/templates.py",
    "engine/nodes/text_functions.py",
    "engine/nodes/timing.py",
    "engine/queues.py",
    "engine/records.py",
    "engine/serdes/avro_reading.py",
    "engine/serdes/avro_scalars.py",
    "engine/serdes/avro_times.py",
    "engine/serdes/avro_types.py",
    "engine/serdes/decoding.py",
    "engine/serdes/framing.py",
    "engine/serdes/json_forms.py",
    "engine/serdes/protobuf_to_json.py",
    "engine/shelving.py",
    "engine/state.py",
    "engine/step.py",
    "engine/timekeeper.py",
    "engine/write_buffer.py",
    "engine/varints.py",
    "schemas/fields.py",
    "schemas/outline.py",
    "schemas/parsing.py",
]
LIBRARY = "fanin.engine._compiled"
# Zig's makers publish it on PyPI, and it is a whole C compiler, with the C library's headers.
ZIG = "ziglang>=0.17,<0.18; platform_machine == 'x86_64' or platform_machine == 'aarch64'"


def needs_zig():
    """As in `python:slim`, which has Python's headers but no compiler. Whoever sets CC has chosen one."""
    return (
        sys.platform == "linux"
        and "CC" not in os.environ
        and not shutil.which(sysconfig.get_config_var("CC").split()[0])
        and Path(sysconfig.get_path("include"), "Python.h").exists()
    )


def use_zig(folder):
    # Left to itself, it would use all the instructions that this processor has.
    compiler = shlex.join([sys.executable, "-m", "ziglang", "cc", "-mcpu=baseline"])
    os.environ.update(
        CC=compiler, LDSHARED=f"{compiler} -shared", ZIG_GLOBAL_CACHE_DIR=str(folder / "zig")
    )


class Compile(build_ext):
    def run(self):
        self.extensions = []
        # In an editable install, a compiled module would hide every edit to its source.
        if self.editable_mode:
            return
        self.remove_libraries()
        try:
            with tempfile.TemporaryDirectory() as folder:
                if needs_zig() and find_spec("ziglang"):
                    use_zig(Path(folder))
                self.distribution.ext_modules = translate(Path(folder))
                build = build_ext(self.distribution, build_temp=folder)
                build.ensure_finalized()
                build.run()
        except (CCompilerError, PlatformError, SystemExit) as error:  # mypyc gives up by exiting
            logging.warning("fanin is not compiled, and a worker will be slower: %s", error)
            self.remove_libraries()

    def remove_libraries(self):
        """They work only all together, and only with the source that they were made from."""
        for path in list(Path(self.build_lib).rglob("*")):
            if path.suffix in (".so", ".pyd"):
                path.unlink()


def translate(folder):
    """mypyc names a module by its path, so the source is first laid out as it will be installed."""
    from mypyc.build import mypycify

    for package in ("backends", "engine", "schemas"):
        shutil.copytree(package, folder / "fanin" / package)
    # Without it, mypy would prefer the modules of an older fanin that is still installed.
    (folder / "fanin" / "__init__.py").touch()
    options = ["--explicit-package-bases", "--ignore-missing-imports", "--follow-imports=silent"]
    with chdir(folder):
        paths = [f"fanin/{path}" for path in COMPILED]
        extensions = mypycify(
            [*options, *paths],
            opt_level=os.environ.get("MYPYC_OPT_LEVEL", "3"),
            debug_level=os.environ.get("MYPYC_DEBUG_LEVEL", "1"),
            target_dir=str(folder / "c"),
            group_name=LIBRARY,
        )
    if sys.platform == "linux":
        for extension in extensions:
            # Most of the time goes on short calls into Python's own library.
            extension.extra_compile_args = [*extension.extra_compile_args, "-fno-plt"]
    return extensions


setup(
    ext_modules=[Extension(LIBRARY, [])],
    cmdclass={"build_ext": Compile},
    setup_requires=[ZIG] if needs_zig() else [],
)
