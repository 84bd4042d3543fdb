"""Templates take a quarter of a second to compile, so their bytecode is kept where Python keeps this package's."""

import sys
from contextlib import suppress
from importlib.util import cache_from_source
from pathlib import Path

import jinja2
from jinja2.bccache import Bucket


class Compiled(jinja2.FileSystemBytecodeCache):
    """`module` is the file that sets the environment up, whose options are compiled into each template."""

    def __init__(self, module: str) -> None:
        super().__init__(str(Path(cache_from_source(module)).parent), f"%s.{sys.implementation.cache_tag}.jinja")
        self._maker = f"{jinja2.__version__} {Path(module).stat().st_mtime_ns}"

    def get_source_checksum(self, source: str) -> str:
        return super().get_source_checksum(f"{self._maker} {source}")

    def load_bytecode(self, bucket: Bucket) -> None:
        with suppress(OSError):
            super().load_bytecode(bucket)

    def dump_bytecode(self, bucket: Bucket) -> None:
        if not sys.dont_write_bytecode:
            with suppress(OSError):  # an installation may be read-only
                super().dump_bytecode(bucket)
