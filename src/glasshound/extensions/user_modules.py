"""Import Python that a user wrote. Bytecode is never used, since the source is what they saw and trusted."""

import hashlib
import importlib
import importlib.util
import sys
from collections.abc import Callable
from importlib.machinery import EXTENSION_SUFFIXES, ExtensionFileLoader, FileFinder, ModuleSpec, SourceFileLoader
from pathlib import Path
from types import CodeType, ModuleType

# Each folder of user code, with a check to run before any module in it is imported.
_roots: dict[Path, Callable[[], None]] = {}


class _SourceOnlyLoader(SourceFileLoader):
    def get_code(self, fullname: str) -> CodeType:
        for root, check in _roots.items():
            if Path(self.path).is_relative_to(root):
                check()
        return self.source_to_code(self.get_data(self.path), self.path)


def _is_user_code(folder: str) -> bool:
    return any(Path(folder).is_relative_to(root) for root in _roots)


def _finder(folder: str) -> FileFinder:
    if not _is_user_code(folder):
        raise ImportError
    return FileFinder(folder, (ExtensionFileLoader, EXTENSION_SUFFIXES), (_SourceOnlyLoader, [".py"]))


def allow_imports_from(root: Path, check: Callable[[], None] = lambda: None) -> None:
    _roots[root] = check
    if _finder not in sys.path_hooks:
        sys.path_hooks.insert(0, _finder)


def import_plugin(entry: Path) -> None:
    """Import the plugin's folder as a package, under its own name unless an installed package has that name."""
    folder = entry.parent
    if str(folder.parent) not in sys.path:
        sys.path.append(str(folder.parent))  # last, so that nothing there hides an installed package
    name = folder.name if _is_free(folder.name) else _private_name(folder)
    _reset_package(name, folder, folder / "__init__.py")
    if entry.stem != "__init__":
        importlib.import_module(f"{name}.{entry.stem}")


def import_file(file: Path) -> ModuleType:
    package = _private_name(file.parent)
    _reset_package(package, file.parent)
    return _execute(f"{package}.{file.stem}", file)


def version_of(*files: Path) -> str:
    return hashlib.sha256(b"\0".join(file.read_bytes() for file in files)).hexdigest()


def _is_free(name: str) -> bool:
    if not name.isidentifier() or name == "code_puppy":
        return False
    spec = importlib.util.find_spec(name)
    return spec is None or any(map(_is_user_code, spec.submodule_search_locations or ()))


def _private_name(folder: Path) -> str:
    return "glasshound_user_" + hashlib.sha256(bytes(folder)).hexdigest()[:12]


def _reset_package(name: str, folder: Path, init: Path | None = None) -> None:
    """Replace any earlier import: this may be a new version, or a project's plugin in place of the user's."""
    from glasshound.extensions.code_puppy import shim

    shim.install()
    for old in [module for module in sys.modules if module.partition(".")[0] == name]:
        del sys.modules[old]
    sys.path_importer_cache.pop(str(folder), None)
    if init and init.is_file():
        _execute(name, init)
    else:
        sys.modules[name] = importlib.util.module_from_spec(ModuleSpec(name, None, is_package=True))
        sys.modules[name].__path__.append(str(folder))


def _execute(name: str, file: Path) -> ModuleType:
    loader = _SourceOnlyLoader(name, str(file))
    spec = importlib.util.spec_from_file_location(name, file, loader=loader)
    assert spec
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    loader.exec_module(module)
    return module
