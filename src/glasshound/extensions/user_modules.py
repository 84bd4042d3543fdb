"""Running Python that a user wrote. It is always read from source: bytecode is not what they saw, or trusted."""

import hashlib
import importlib
import importlib.util
import sys
from collections.abc import Callable
from importlib.machinery import EXTENSION_SUFFIXES, ExtensionFileLoader, FileFinder, ModuleSpec, SourceFileLoader
from pathlib import Path
from types import CodeType, ModuleType

from glasshound.core.lazy import load

# Each folder of users' code, and what must hold whenever a module in it is imported.
_roots: dict[Path, Callable[[], None]] = {}


class _FromSource(SourceFileLoader):
    def get_code(self, fullname: str) -> CodeType:
        for root, check in _roots.items():
            if Path(self.path).is_relative_to(root):
                check()
        return self.source_to_code(self.get_data(self.path), self.path)


def _is_users(folder: str) -> bool:
    return any(Path(folder).is_relative_to(root) for root in _roots)


def _finder(folder: str) -> FileFinder:
    if not _is_users(folder):
        raise ImportError
    return FileFinder(folder, (ExtensionFileLoader, EXTENSION_SUFFIXES), (_FromSource, [".py"]))


def allow_imports_from(root: Path, check: Callable[[], None] = lambda: None) -> None:
    _roots[root] = check
    if _finder not in sys.path_hooks:
        sys.path_hooks.insert(0, _finder)


def import_plugin(entry: Path) -> None:
    """Its folder is a package, under its own name unless an installed package has that name."""
    folder = entry.parent
    if str(folder.parent) not in sys.path:
        sys.path.append(str(folder.parent))  # last, so that nothing there hides an installed package
    name = folder.name if _is_free(folder.name) else _private_name(folder)
    _make_package(name, folder, folder / "__init__.py")
    if entry.stem != "__init__":
        importlib.import_module(f"{name}.{entry.stem}")


def import_file(file: Path) -> ModuleType:
    package = _private_name(file.parent)
    _make_package(package, file.parent)
    return _run(f"{package}.{file.stem}", file)


def version_of(*files: Path) -> str:
    return hashlib.sha256(b"\0".join(file.read_bytes() for file in files)).hexdigest()


def _is_free(name: str) -> bool:
    if not name.isidentifier() or name == "code_puppy":
        return False
    spec = importlib.util.find_spec(name)
    return spec is None or any(map(_is_users, spec.submodule_search_locations or ()))


def _private_name(folder: Path) -> str:
    return "glasshound_user_" + hashlib.sha256(bytes(folder)).hexdigest()[:12]


def _make_package(name: str, folder: Path, init: Path | None = None) -> None:
    """Afresh, since it may be a new version, or a project's plugin in place of the user's."""
    load("glasshound.extensions.code_puppy.shim:install")()
    for old in [module for module in sys.modules if module.partition(".")[0] == name]:
        del sys.modules[old]
    sys.path_importer_cache.pop(str(folder), None)
    if init and init.is_file():
        _run(name, init)
    else:
        sys.modules[name] = importlib.util.module_from_spec(ModuleSpec(name, None, is_package=True))
        sys.modules[name].__path__.append(str(folder))


def _run(name: str, file: Path) -> ModuleType:
    loader = _FromSource(name, str(file))
    spec = importlib.util.spec_from_file_location(name, file, loader=loader)
    assert spec
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    loader.exec_module(module)
    return module
