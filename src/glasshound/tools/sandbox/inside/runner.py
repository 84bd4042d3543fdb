"""Run the code in argv[2] as a notebook would, and save its charts in the folder argv[1].

Code may pick any backend and may show, save or do neither, so matplotlib's `show` and `savefig` are wrapped.
Every call pays for every import, so even pathlib, re and typing are left out.
"""

# ruff: noqa: PTH100, PTH103, PTH113, PTH118, PTH119, PTH120, PTH122, PTH123
from __future__ import annotations

import _ast as ast
import os
import site
import sys
from functools import cache, partial, wraps
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder
from io import BytesIO
from types import ModuleType

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from typing import Any

FILE = "<code>"
DPI = 110
FONT_FOLDERS = ("/usr/share/fonts", "/usr/local/share/fonts")
CHINESE_FONTS = "SansCJK-Regular SansCJK NotoSansTC SourceHanSans wqy CJK uming DroidSansFallback"


class Charts:
    """Collects charts. It is also an import finder, to learn when matplotlib is imported."""

    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._hashes: set[int] = set()
        self._saved: set[str] = set()
        self._savefig: Any = None

    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        adapt = {"matplotlib.figure": self._adapt_figure, "matplotlib.pyplot": self._adapt_pyplot}.get(name)
        if not adapt or not (spec := PathFinder.find_spec(name, path)):
            return None
        loader: Any = spec.loader
        execute = loader.exec_module
        loader.exec_module = lambda module: (execute(module), adapt(module))
        return spec

    def finish(self) -> None:
        """Collect the figures that are still open, and pictures that other libraries wrote."""
        try:
            self._show()
        finally:
            for folder, below, names in os.walk(os.path.dirname(self._folder)):
                below[:] = sorted(name for name in below if self._is_scratch(os.path.join(folder, name)))
                for name in sorted(name for name in names if name.lower().endswith((".png", ".jpg", ".jpeg"))):
                    if os.path.isfile(path := os.path.join(folder, name)) and path not in self._saved:
                        with open(path, "rb") as file:
                            self._store(name, file.read())

    def _is_scratch(self, folder: str) -> bool:
        """A Python that is installed under /tmp is mounted there, icons and all."""
        return folder != self._folder and not os.path.ismount(folder)

    def _adapt_figure(self, module: Any) -> None:
        self._savefig = module.Figure.savefig

        @wraps(self._savefig)
        def savefig(figure: Any, fname: Any, *arguments: Any, **options: Any) -> None:
            path = os.path.abspath(fname) if isinstance(fname, str | os.PathLike) else None
            self._draw(figure, os.path.splitext(os.path.basename(path))[0] if path else "chart")
            if path:
                self._saved |= {path, f"{path}.png"}
            if not path or os.access(os.path.dirname(path), os.W_OK):  # either way, the user has the chart
                self._savefig(figure, fname, *arguments, **options)

        module.Figure.savefig = savefig
        module.Figure.show = lambda figure, *_, **__: self._draw(figure)
        import_module("logging").getLogger("matplotlib.font_manager").setLevel("ERROR")
        if family := chinese_family():
            sys.modules["matplotlib"].rcParams["font.family"] = ["sans-serif", family]
            # These come from layouts made before `_draw` adds the font.
            import_module("warnings").filterwarnings("ignore", r"Glyph \d+ .*CJK")

    def _adapt_pyplot(self, module: Any) -> None:
        module.show = wraps(module.show)(lambda *_, **__: self._show())

    def _show(self) -> None:
        pyplot = sys.modules.get("matplotlib.pyplot")
        failures = []
        for number in pyplot.get_fignums() if pyplot else ():
            assert pyplot
            figure = pyplot.figure(number)
            try:
                self._draw(figure)
            except Exception as error:  # noqa: BLE001 - the other figures are still wanted
                failures.append(error)
            pyplot.close(figure)
        if failures:
            raise failures[0]

    def _draw(self, figure: Any, name: str = "chart") -> None:
        if len(figure.get_children()) == 1:  # only its background
            return
        if family := chinese_family():  # code often names a font that is not here
            for text in figure.findobj(sys.modules["matplotlib.text"].Text):
                if family not in text.get_fontfamily():
                    text.set_fontfamily([*text.get_fontfamily(), "DejaVu Sans", family])
        self._savefig(figure, drawn := BytesIO(), format="png", dpi=DPI, bbox_inches="tight")
        self._store(f"{name}.png", drawn.getvalue())

    def _store(self, name: str, picture: bytes) -> None:
        if hash(picture) not in self._hashes:
            self._hashes.add(hash(picture))
            os.makedirs(self._folder, exist_ok=True)
            with open(os.path.join(self._folder, f"{len(self._hashes):04}-{name[-60:]}"), "wb") as file:
                file.write(picture)


@cache
def chinese_family() -> str | None:
    fonts = sys.modules["matplotlib.font_manager"]
    os.environ.pop("MPL_IGNORE_SYSTEM_FONTS", None)  # it skipped the font scan, but would also hide the font added here
    files = sorted(fonts.findSystemFonts(FONT_FOLDERS))
    if not (file := next((file for name in CHINESE_FONTS.split() for file in files if name in file), None)):
        return None
    known = len(fonts.fontManager.ttflist)
    fonts.fontManager.addfont(file)
    families = [str(font.name) for font in fonts.fontManager.ttflist[known:]]
    return next((family for family in families if family.endswith(" TC")), families[0])


def run(code: str) -> None:
    """Print a final expression, unless it is only what a plotting call returns."""
    tree: Any = compile(code, FILE, "exec", ast.PyCF_ONLY_AST, dont_inherit=True)
    last = tree.body.pop() if tree.body and isinstance(tree.body[-1], ast.Expr) else None
    module = sys.modules["__main__"] = ModuleType("__main__")
    exec(compile(tree, FILE, "exec", dont_inherit=True), vars(module))
    if isinstance(last, ast.Expr):
        value = eval(compile(ast.Expression(last.value), FILE, "eval"), vars(module))
        sample = value[0] if isinstance(value, list | tuple) and value else value
        if value is not None and not type(sample).__module__.startswith("matplotlib"):
            print(repr(value))


def fork_for_pools(code: str) -> None:
    """The code's functions are in no file, so only forked workers have them. Python 3.14 does not fork by default."""
    if ("multiprocessing" in code or "ProcessPool" in code) and "set_start_method" not in code:
        import_module("multiprocessing").set_start_method("fork")


def show_error(code: str, kind: type[BaseException], error: BaseException, trace: Any) -> None:
    """Print the traceback from the code's own first frame."""
    while trace and trace.tb_frame.f_code.co_filename != FILE:
        trace = trace.tb_next
    import_module("linecache").cache[FILE] = (len(code), None, code.splitlines(True), FILE)
    import_module("traceback").print_exception(kind, error, trace)


def main() -> None:
    if "PYTHONPATH" in os.environ:  # it lists the libraries, so the full site setup would only slow the start
        site.setquit()
    else:
        site.main()
    charts, code, own_pid = Charts(sys.argv[1]), sys.argv[2], os.getpid()
    sys.argv[:], sys.excepthook = [FILE], partial(show_error, code)
    sys.meta_path.insert(0, charts)
    fork_for_pools(code)
    failed = False
    try:
        run(code)
    except Exception as error:  # noqa: BLE001 - print it first, or a figure that fails to draw would hide it
        show_error(code, type(error), error, error.__traceback__)
        failed = True
    finally:
        if os.getpid() == own_pid:
            charts.finish()
    sys.exit(failed)


if __name__ == "__main__":
    main()
