"""run_python, on real bubblewrap."""

import asyncio
import subprocess
import sys
import uuid
from pathlib import Path

import pytest
from PIL import Image

from glasshound.tools.run_python import add_data_file
from support.rig import soon
from support.sandbox import listening, running

pytestmark = pytest.mark.bubblewrap
PLOT = "import matplotlib.pyplot as plt\nplt.plot([1, 3, 2])\n"


@pytest.fixture
def python(bench):
    return lambda code: bench("run_python", code=code)


@pytest.fixture
def mark():
    """For the code's text. Nothing that bears it may be running afterwards."""
    yield (mark := uuid.uuid4().hex)
    assert soon(lambda: not running(mark))


def test_output_and_the_last_expression(python):
    result = python("import sys\r\nprint('森')\r\nprint('warned', file=sys.stderr)\r\n6 * 7")
    assert (result.text, result.ok, result.images) == ("森\nwarned\n42", True, ())
    assert (python("").text, python("exit(3)").text) == ("", "[Exit status 3]")


def test_an_error_shows_only_the_code(python):
    result = python("def f():\n    return 1 / 0\nf()")
    assert not result.ok and "return 1 / 0" in result.text and "ZeroDivisionError" in result.text
    assert "<string>" not in result.text and "ast.py" not in (failed := python("1 +").text) and "SyntaxError" in failed
    assert "EOFError" in python("input()").text


def test_a_figure_that_cannot_be_drawn_hides_neither_the_error_nor_the_other_figures(python):
    code = PLOT + "plt.title(r'$\\nosuch$')\nplt.figure(); plt.plot([1])\n"
    result = python(code + "1 / 0")
    assert not result.ok and result.text.count("ZeroDivisionError") == 1 and "nosuch" in result.text
    assert len(result.images) == 1


def test_a_picture_in_a_folder_of_tmp_is_a_chart(python):
    result = python("import os, PIL.Image\nos.makedirs('out/a'); PIL.Image.new('L', (9, 9)).save('out/a/dot.png')")
    assert [Path(image).name for image in result.images] == ["dot.png"]


def test_a_wide_table_is_printed_with_all_its_columns(python):
    text = python("import pandas as pd\npd.DataFrame({f'long_column_{n}': [n] for n in range(16)})").text
    assert text.split()[:16] == [f"long_column_{n}" for n in range(16)]


def test_code_that_cannot_be_passed_is_refused(bench):
    assert "100,000" in bench.refusal("run_python", code="#" * 100_001)
    assert "could not start" in bench.refusal("run_python", code="\0")


def test_no_home_project_secret_or_capability(bench, python, monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path / "user"))
    monkeypatch.setenv("DATABASE_PASSWORD", "hunter2hunter2")
    for file in (bench.write(tmp_path / "user" / "diary", "private"), bench.write("main.py", "")):
        assert "FileNotFoundError" in python(f"open({str(file)!r})").text
    assert "PermissionError" in python("open('/etc/shadow')").text
    assert "hunter2" not in python("open('/proc/self/environ').read()").text
    assert "CapEff:\\t0000000000000000" in python("open('/proc/self/status').read()").text


def test_only_a_small_tmp_can_be_written_and_it_is_not_kept(bench, python):
    add_data_file(bench.ctx, "a.csv", b"1")
    folders = ["/", "/usr", "/etc", "/dev", "/data", f"{sys.prefix}/lib"]
    for path in ["/data/a.csv", *(f"{folder}/new" for folder in folders)]:
        assert python(f"open({path!r}, 'w')").text.count("Read-only file system") == 1, path
    assert python("open('kept', 'w').close()").ok and "FileNotFoundError" in python("open('/tmp/kept')").text
    assert "No space left" in python("open('big', 'wb').write(bytes(70 << 20))").text


def test_no_network(bench, python):
    bench.set(sandbox_network=True)  # which is for commands alone
    with listening() as connect:
        subprocess.run([sys.executable, "-c", connect], check=True)
        assert "ConnectionRefusedError" in python(connect).text


def test_an_endless_loop_is_stopped_with_its_children(bench, python, mark):
    bench.set(python_timeout=6)
    ignoring = "import os, signal; signal.signal(signal.SIGTERM, signal.SIG_IGN)\nif not os.fork(): os.setsid()"
    result = python(f"# {mark}\nprint('so far')\n{ignoring}\nwhile True: pass")
    assert (result.text, result.ok) == ("so far\n[Stopped: it ran for more than 6 s, the limit for run_python.]", False)


@pytest.mark.parametrize(
    "code",
    ["held = b'x' * (900 << 20)", "os.fork(); os.fork()\nheld = b'x' * (200 << 20)"],
    ids=["one process", "four that are each within it"],
)
def test_too_much_memory(python, mark, code):
    result = python(f"import os, time  # {mark}\n{code}\ntime.sleep(60)")
    assert not result.ok and "more than 512 MB of memory" in result.text


def test_memory_that_forks_share_counts_once(python):
    assert python("import os, time\nheld = b'x' * (200 << 20)\nos.fork(); os.fork()\ntime.sleep(0.5)").ok


@pytest.mark.parametrize(
    "start",
    [
        "for _ in range(100): os.fork() or time.sleep(60)",
        "for _ in range(8): os.fork()",
        "for _ in range(100): threading.Thread(target=time.sleep, args=[60]).start()",
    ],
    ids=["one by one", "doubling", "threads"],
)
def test_too_many_processes_or_threads(python, mark, start):
    result = python(f"import os, threading, time  # {mark}\n{start}\ntime.sleep(60)")
    assert not result.ok and "more than 64 processes" in result.text


def test_a_flood_of_output(bench, python, mark):
    result = python(f"while True: print('{mark}' * 99)")
    assert not result.ok and len(result.text) < 25_000 and "more than 1,000,000 bytes" in result.text
    assert sum(file.stat().st_size for file in bench.ctx.spill.glob("*.txt")) < 1_100_000


def test_the_supervisor_cannot_be_put_out_of_the_way(python):
    signals = "for number in (signal.SIGSTOP, signal.SIGKILL, signal.SIGINT): os.kill(1, number)"
    result = python(f"import os, signal\n{signals}\nopen('/proc/1/mem', 'wb')")
    assert "PermissionError" in result.text and result.text.endswith("[Exit status 1]")


def test_what_is_left_behind_ends_with_the_call(python, mark):
    assert python(f"import os, time  # {mark}\nif not os.fork(): os.setsid(); time.sleep(60)").ok
    assert not running(mark)


def test_cancelling_ends_it(bench, mark):
    async def cancel():
        call = asyncio.create_task(bench.start("run_python", code=f"print('{mark}')\nwhile True: pass"))
        assert await asyncio.to_thread(soon, lambda: bench.live) and running(mark)
        call.cancel()
        await call

    with pytest.raises(asyncio.CancelledError):
        bench.run(cancel())


@pytest.mark.parametrize(
    "opening",
    [
        "from multiprocessing import Pool",
        "from concurrent.futures import ProcessPoolExecutor as Pool",
        "from multiprocessing import Pool, set_start_method\nset_start_method('fork')",
    ],
)
def test_a_pool_of_processes_works(python, opening):
    code = f"{opening}\ndef twice(n): return 2 * n\nwith Pool(2) as p: print([*p.map(twice, [1, 2])])"
    assert python(code).text == "[2, 4]"


@pytest.mark.parametrize(
    ("code", "names"),
    [
        (PLOT, ["chart.png"]),
        (PLOT + "plt.show()\nplt.bar([1], [2])\nplt.show()", ["chart.png", "chart-2.png"]),
        (PLOT + "plt.savefig('sales.png', dpi=50)\nplt.show()", ["sales.png"]),
        (f"import matplotlib; matplotlib.use('Agg')\n{PLOT}plt.savefig('/data/a <b>.svg'); plt.close()", ["a_b_.png"]),
        ("from PIL import Image\nImage.new('RGB', (9, 9)).save('dot.JPG'); open('not.png', 'w').close()", ["dot.jpg"]),
    ],
    ids=["neither", "shown", "saved and shown", "saved where it cannot be", "without matplotlib"],
)
def test_each_chart_comes_out_once(python, code, names):
    result = python(code)
    assert result.ok and result.text.startswith(f"[Charts shown to the user: {len(names)}]")
    assert [Path(path).name for path in result.images] == names
    for path in result.images:
        with Image.open(path) as picture:
            picture.verify()


def test_charts_past_the_limit_are_counted_and_an_error_loses_none(python):
    result = python("from PIL import Image\nfor n in range(11): Image.new('L', (9, 9), n).save(f'{n}.png')\n1 / 0")
    assert not result.ok and len(result.images) == 8 and "Charts left out: 3" in result.text


def test_chinese_labels_are_drawn_whatever_font_the_code_names(python):
    """A missing glyph is the same box for both words, and two equal charts come out as one."""
    drawing = "for title in '風箏', '雨傘': plt.title(title); plt.tight_layout(); plt.show()"
    result = python(f"import matplotlib.pyplot as plt\nplt.rcParams['font.family'] = 'SimHei'\n{drawing}")
    assert result.text == "[Charts shown to the user: 2]"


def test_a_missing_library_names_the_extra(python):
    code = "import sys; sys.path[:] = [path for path in sys.path if 'site-packages' not in path]\nimport tabulate"
    assert 'pip install ".[sandbox]"' in python(code).text
    assert "pip install" not in python("import zorblat").text
