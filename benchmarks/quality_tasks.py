"""The tasks of quality.py, written by a model. Prompts and tools may be tuned on `TUNING` only, never on `REPORTED`."""

import os
import shlex
import subprocess
import tempfile
from dataclasses import dataclass, field

from contenders import write

# A fixed author and date give every copy of a project the same commit.
GIT = {
    f"GIT_{who}_{what}": value
    for who in ("AUTHOR", "COMMITTER")
    for what, value in {"NAME": "dev", "EMAIL": "dev@example.com", "DATE": "2026-01-01T00:00:00Z"}.items()
} | {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}


@dataclass(frozen=True)
class Task:
    """`check` and `solution` are shell commands. The check finds the agent's reply in `$REPLY`."""

    name: str
    prompt: str
    check: str
    solution: str
    files: dict[str, str] = field(repr=False)

    @property
    def tests(self):
        return {name: text for name, text in self.files.items() if name.startswith("tests/")}

    @property
    def several_steps(self):
        return bool(self.tests)

    def lay_out(self, folder):
        write(folder, self.files)
        if self.several_steps:
            commit = "git init -qb main && git add . && git commit -qm 'First version'"
            subprocess.run(commit, shell=True, cwd=folder, env=os.environ | GIT, check=True)

    def is_solved(self, folder, reply):
        """The original tests are put back first, so that changing them gains nothing."""
        with tempfile.TemporaryDirectory() as bytecode:  # the agent's could be stale, after two edits in one second
            env = {"PATH": os.environ["PATH"], "LANG": "C.UTF-8", "REPLY": reply, "PYTHONPYCACHEPREFIX": bytecode}
            quiet = {"stdin": subprocess.DEVNULL, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
            try:
                if self.tests:
                    subprocess.run(["rm", "-rf", folder / "tests"], check=True)
                    write(folder, self.tests)
                done = subprocess.run(["sh", "-c", self.check], cwd=folder, env=env, timeout=60, **quiet)
            except (OSError, subprocess.TimeoutExpired):  # the agent removed the project, or wrote an endless loop
                return False
        return done.returncode == 0


def says(text):
    return f'echo "$REPLY" | grep -qiwF -- "{text}"'


def tasks_in(files, *rows):
    return [Task(*row, files) for row in rows]


def coding(project, name, prompt, holds, solution, fault=None, test=None, gone=None):
    """A task in a repository with tests, which must pass afterwards. `holds` is Python that the agent never sees.

    `fault` is a file, with a text in it and what replaces that. `test` is one more test file.
    The word `gone` must be left nowhere in the code.
    """
    files = project | (test or {})
    if fault:
        path, right, wrong = fault
        files[path] = files[path].replace(right, wrong)
    check = f"python3 -m unittest && python3 -c {shlex.quote(holds)}"
    if gone:
        check += f" && ! grep -rqw --include='*.py' {gone} ."
    return Task(name, prompt, check, solution, files)


def case(imports, name, *assertions):
    tests = "".join(f"\n    def test_{title}(self):\n        self.{line}\n" for title, line in assertions)
    return f"import unittest\n\n{imports}\n\n\nclass {name}Test(unittest.TestCase):{tests}"


def sub(path, old, new):
    """A command that replaces text in files."""
    script = "import sys, pathlib\nfor p in map(pathlib.Path, sys.argv[3:]): "
    script += "p.write_text(p.read_text().replace(*sys.argv[1:3]))"
    return f"{shlex.join(['python3', '-c', script, old, new])} {path}"


def append(path, text):
    return f"printf '%s\\n' {shlex.quote(text)} >> {path}"


FOLDER = {
    "notes.txt": "The meeting moved to Thursday.\n",
    "version.txt": "4.17.2\n",
    "config.json": '{"port": 8421, "debug": false}\n',
    "names.txt": "pear\napple\nfig\napple\nlime\nplum\nkiwi\n",
    "greet.py": 'print("Helo, world")\n',
    "answer.py": "print(37 * 113)\n",
    "old.log": "ERROR disk quota exceeded\n",
    "src/limits.py": "MAX_RETRIES = 19\n",
    "src/colours.py": 'BACKGROUND = "teal"\n',
    "build.sh": "echo built > artifact.txt\n",
}
SHOP = {
    "README.md": "# Shop\n\nRun the tests with `python3 -m unittest`.\n",
    ".gitignore": "__pycache__/\n",
    "prices.py": (
        "TAX_PERCENT = 20\n\n\ndef with_tax(price):\n    return price + price * TAX_PERCENT // 100\n\n\n"
        "def discounted(price, amount):\n    return price - amount\n"
    ),
    "cart.py": (
        "from prices import with_tax\n\n\ndef calc(prices):\n    return sum(prices)\n\n\n"
        "def total(prices):\n    return with_tax(calc(prices))\n\n\n"
        "def is_empty(prices):\n    return len(prices) == 0\n"
    ),
    "stock.py": "MIN_QTY = 5\n\n\ndef can_ship(have, wanted):\n    return have >= wanted\n",
    "receipt.py": (
        "from cart import calc\nfrom stock import MIN_QTY\n\n\ndef subtotal_line(prices):\n"
        '    return f"Subtotal: {calc(prices)}"\n\n\ndef is_low(have):\n    return have < MIN_QTY\n'
    ),
    "tests/__init__.py": "",
    "tests/test_prices.py": case(
        "from prices import discounted, with_tax",
        "Prices",
        ("with_tax", "assertEqual(with_tax(100), 120)"),
        ("discounted", "assertEqual(discounted(50, 5), 45)"),
    ),
    "tests/test_cart.py": case(
        "from cart import is_empty, total",
        "Cart",
        ("total", "assertEqual(total([40, 60]), 120)"),
        ("is_empty", "assertTrue(is_empty([]))"),
    ),
    "tests/test_stock.py": case("from stock import can_ship", "Stock", ("last_one", "assertTrue(can_ship(1, 1))")),
    "tests/test_receipt.py": case(
        "from receipt import is_low, subtotal_line",
        "Receipt",
        ("subtotal_line", 'assertEqual(subtotal_line([1, 2]), "Subtotal: 3")'),
        ("is_low", "assertTrue(is_low(4))"),
    ),
}
REPORTED = [
    *tasks_in(
        FOLDER,
        ("meeting", "Read notes.txt. Which day is the meeting?", says("Thursday"), "cat notes.txt"),
        ("version", "What version is written in version.txt?", says("4.17.2"), "cat version.txt"),
        ("port", "Which port is set in config.json?", says("8421"), "cat config.json"),
        ("retries", "What is MAX_RETRIES in src/limits.py?", says("19"), "cat src/limits.py"),
        ("list", "Which files are in the folder src?", f"{says('limits.py')} && {says('colours.py')}", "ls src"),
        ("quota", "Which file contains the word quota?", says("old.log"), "grep -rl quota ."),
        ("answer", "Run `python3 answer.py` and tell me what it prints.", says("4181"), "python3 answer.py"),
        ("count", "Count the lines of names.txt with wc.", says("7"), "wc -l names.txt"),
        (
            "sunrise",
            "Create hello.txt containing the word sunrise.",
            "grep -qi sunrise hello.txt",
            "echo sunrise > hello.txt",
        ),
        (
            "ready",
            "Create main.py, which prints ready.",
            "python3 main.py | grep -qix ready",
            append("main.py", "print('ready')"),
        ),
        (
            "json",
            'Save {"size": 3} to a new file called data.json.',
            "tr -d ' \\n' < data.json | grep -qx '{\"size\":3}'",
            append("data.json", '{"size": 3}'),
        ),
        (
            "typo",
            "In greet.py, replace Helo with Hello.",
            "python3 greet.py | grep -qx 'Hello, world'",
            sub("greet.py", "Helo", "Hello"),
        ),
        (
            "set-port",
            "Change the port in config.json from 8421 to 9000.",
            "grep -q 9000 config.json && grep -q debug config.json",
            sub("config.json", "8421", "9000"),
        ),
        (
            "set-retries",
            "Set MAX_RETRIES to 5 in src/limits.py.",
            "grep -qx 'MAX_RETRIES = 5' src/limits.py",
            sub("src/limits.py", "19", "5"),
        ),
        ("delete", "Delete old.log.", "test ! -e old.log && test -e notes.txt", "rm old.log"),
        (
            "rename",
            "Rename notes.txt to meeting.txt.",
            "grep -q Thursday meeting.txt && test ! -e notes.txt",
            "mv notes.txt meeting.txt",
        ),
        ("mkdir", "Make a directory called backup.", "test -d backup", "mkdir backup"),
        (
            "copy",
            "Copy version.txt to version.bak.",
            "grep -q 4.17.2 version.bak && cmp version.txt version.bak",
            "cp version.txt version.bak",
        ),
        ("build", "Run the script build.sh with sh.", "grep -qx built artifact.txt", "sh build.sh"),
        (
            "sort",
            "Sort names.txt into a new file sorted.txt.",
            "sort names.txt | cmp - sorted.txt",
            "sort names.txt > sorted.txt",
        ),
        ("background", "What is the value of BACKGROUND in this project?", says("teal"), "grep -r BACKGROUND ."),
        ("last-name", "What is the last line of names.txt?", says("kiwi"), "tail -n 1 names.txt"),
        (
            "append",
            "Add the line mango to the end of names.txt.",
            "tail -n 1 names.txt | grep -qx mango && grep -qx pear names.txt && grep -qx kiwi names.txt",
            append("names.txt", "mango"),
        ),
        (
            "debug",
            "Turn debug on in config.json.",
            "tr -d ' \\n' < config.json | grep -q '\"debug\":true' && grep -q 8421 config.json",
            sub("config.json", "false", "true"),
        ),
        ("executable", "Make build.sh executable.", "test -x build.sh && grep -q built build.sh", "chmod +x build.sh"),
        (
            "move",
            "Move greet.py into the folder src.",
            "grep -q world src/greet.py && test ! -e greet.py",
            "mv greet.py src",
        ),
    ),
    coding(
        SHOP,
        "fix-discount",
        "discounted() in prices.py makes things dearer instead of cheaper. Fix it.",
        "from prices import discounted; assert discounted(9, 2) == 7",
        sub("prices.py", "price + amount", "price - amount"),
        fault=("prices.py", "price - amount", "price + amount"),
    ),
    coding(
        SHOP,
        "fix-stock",
        "Read stock.py and fix its bug: we cannot ship when we have exactly as many as are wanted.",
        "from stock import *; assert can_ship(3, 3) and can_ship(4, 3) and not can_ship(2, 3)",
        sub("stock.py", "have > wanted", "have >= wanted"),
        fault=("stock.py", "have >= wanted", "have > wanted"),
    ),
    coding(
        SHOP,
        "fix-label",
        "The receipt says Subtotl where it should say Subtotal. Find that and fix it.",
        "from receipt import subtotal_line; assert subtotal_line([7]) == 'Subtotal: 7'",
        sub("receipt.py", "Subtotl", "Subtotal"),
        fault=("receipt.py", "Subtotal", "Subtotl"),
    ),
    coding(
        SHOP,
        "fix-tax",
        "Tax should be 20 percent, but customers are charged 25. Find the cause and fix it.",
        "from prices import with_tax; assert with_tax(50) == 60",
        sub("prices.py", "25", "20"),
        fault=("prices.py", "= 20", "= 25"),
    ),
    coding(
        SHOP,
        "fix-import",
        "cart.py crashes with a NameError, because it does not import with_tax from prices. Fix it and run the tests.",
        "from cart import total; assert total([10]) == 12",
        sub("cart.py", "def calc", "from prices import with_tax\ndef calc"),
        fault=("cart.py", "from prices import with_tax\n\n\n", ""),
    ),
    coding(
        SHOP,
        "pass-empty",
        "Run `python3 -m unittest`, and fix the code so that the failing test passes.",
        "from cart import is_empty; assert is_empty([]) and not is_empty([1]) and not is_empty([1, 2])",
        sub("cart.py", "== 1", "== 0"),
        fault=("cart.py", "== 0", "== 1"),
    ),
    coding(
        SHOP,
        "pass-low",
        "test_is_low in tests/test_receipt.py fails. Fix receipt.py so that it passes.",
        "from receipt import is_low; assert is_low(0) and not is_low(9)",
        sub("receipt.py", "have > MIN_QTY", "have < MIN_QTY"),
        fault=("receipt.py", "have < MIN_QTY", "have > MIN_QTY"),
    ),
    coding(
        SHOP,
        "pass-shipping",
        "tests/test_shipping.py tests a module that does not exist. Read it, and write shipping.py so that it passes.",
        "from shipping import fee; assert fee(5) == 15",
        append("shipping.py", "def fee(kilos): return 3 * kilos"),
        test={
            "tests/test_shipping.py": case(
                "from shipping import fee",
                "Shipping",
                ("one_kilo_costs_3", "assertEqual(fee(1), 3)"),
                ("each_kilo_costs_3", "assertEqual(fee(4), 12)"),
            )
        },
    ),
    coding(
        SHOP,
        "rename-calc",
        "Rename the function calc to subtotal everywhere in the project.",
        "from cart import subtotal; assert subtotal([2, 3]) == 5",
        sub("cart.py receipt.py", "calc", "subtotal"),
        gone="calc",
    ),
    coding(
        SHOP,
        "rename-constant",
        "Rename MIN_QTY to LOW_STOCK in stock.py and receipt.py.",
        "from stock import LOW_STOCK; assert LOW_STOCK == 5",
        sub("stock.py receipt.py", "MIN_QTY", "LOW_STOCK"),
        gone="MIN_QTY",
    ),
    coding(
        SHOP,
        "add-count",
        "Add a function count(prices) to cart.py that returns the number of prices. Keep the other functions.",
        "from cart import count; assert count([4, 4, 9]) == 3 and count([]) == 0",
        append("cart.py", "def count(prices): return len(prices)"),
    ),
    coding(
        SHOP,
        "add-restock",
        "In stock.py, add restock(have, more), which returns their sum. Then run the tests.",
        "from stock import restock; assert restock(2, 6) == 8",
        append("stock.py", "def restock(have, more): return have + more"),
    ),
    coding(
        SHOP,
        "add-module",
        "Create money.py with a function to_cents(dollars) that returns dollars times 100, then check that it imports.",
        "from money import to_cents; assert to_cents(7) == 700",
        append("money.py", "def to_cents(dollars): return dollars * 100"),
    ),
    coding(
        SHOP,
        "change-minimum",
        "Find where MIN_QTY is defined and raise it to 8. The tests must still pass.",
        "import stock, receipt; assert stock.MIN_QTY == 8 and receipt.is_low(7)",
        sub("stock.py", "= 5", "= 8"),
    ),
]

SITE = {
    "todo.md": "- repaint the fence\n- call the plumber\n",
    "owner.txt": "This site belongs to the harbour office.\n",
    "app.ini": "[server]\ntimeout = 45\nworkers = 2\n",
    "cities.csv": "city,people\nOslo,700\nLima,9700\nHanoi,8400\n",
    "lib/theme.js": 'export const FONT = "Garamond";\nexport const SIZE = 14;\n',
    "lib/banner.js": 'console.log("Welcom aboard");\n',
    "seed.py": "print(sum(range(90)))\n",
    "cache.tmp": "stale\n",
}
WEATHER = {
    "README.md": "# Weather\n\nTest it with `python3 -m unittest`.\n",
    ".gitignore": "__pycache__/\n",
    "units.py": (
        "METRES_PER_KM = 1000\n\n\ndef to_metres(km):\n    return km * METRES_PER_KM\n\n\n"
        "def to_kelvin(celsius):\n    return celsius + 273\n"
    ),
    "stats.py": (
        "def avg(values):\n    return sum(values) / len(values)\n\n\ndef hottest(values):\n    return max(values)\n"
    ),
    "report.py": (
        'from stats import avg\n\n\ndef summary(values):\n    return f"Average: {avg(values)}"\n\n\n'
        "def is_freezing(celsius):\n    return celsius <= 0\n"
    ),
    "tests/__init__.py": "",
    "tests/test_units.py": case(
        "from units import to_kelvin, to_metres",
        "Units",
        ("to_metres", "assertEqual(to_metres(2), 2000)"),
        ("to_kelvin", "assertEqual(to_kelvin(7), 280)"),
    ),
    "tests/test_stats.py": case("from stats import hottest", "Stats", ("hottest", "assertEqual(hottest([3, 9]), 9)")),
    "tests/test_report.py": case(
        "from report import is_freezing, summary",
        "Report",
        ("summary", 'assertEqual(summary([1, 3]), "Average: 2.0")'),
        ("is_freezing", "assertTrue(is_freezing(0))"),
    ),
}
TUNING = [
    *tasks_in(
        SITE,
        ("timeout", "What is the timeout in app.ini?", says("45"), "cat app.ini"),
        ("font", "Which FONT does lib/theme.js use?", says("Garamond"), "cat lib/theme.js"),
        ("plumber", "Find the file that mentions a plumber.", says("todo.md"), "grep -rl plumber ."),
        ("seed", "What does seed.py print when you run it?", says("4005"), "python3 seed.py"),
        ("status", "Write the word ok to status.txt.", "grep -qi ok status.txt", "echo ok > status.txt"),
        (
            "welcome",
            "lib/banner.js says Welcom. Correct it to Welcome.",
            "grep -q 'log(.Welcome aboard' lib/banner.js",
            sub("lib/banner.js", "Welcom", "Welcome"),
        ),
        (
            "workers",
            "Use 6 workers in app.ini.",
            "grep -qx 'workers *= *6' app.ini && grep -q 'timeout = 45' app.ini && ! grep -q '= 2' app.ini",
            sub("app.ini", "= 2", "= 6"),
        ),
        ("remove", "Remove the file cache.tmp.", "test ! -e cache.tmp && test -e todo.md", "rm cache.tmp"),
        (
            "new-name",
            "Give owner.txt the new name about.txt.",
            "grep -q harbour about.txt && test ! -e owner.txt",
            "mv owner.txt about.txt",
        ),
        (
            "duplicate",
            "Make a copy of cities.csv called towns.csv.",
            "grep -q Lima towns.csv && cmp cities.csv towns.csv",
            "cp cities.csv towns.csv",
        ),
        ("folder", "Create an empty folder named assets.", "test -d assets", "mkdir assets"),
    ),
    coding(
        WEATHER,
        "fix-hottest",
        "hottest() in stats.py returns the coldest value. Fix it.",
        "from stats import hottest; assert hottest([5, 8, 1]) == 8",
        sub("stats.py", "min(", "max("),
        fault=("stats.py", "max(", "min("),
    ),
    coding(
        WEATHER,
        "fix-kilometre",
        "A kilometre has 1000 metres, but the code uses 100. Find that and correct it.",
        "from units import to_metres; assert to_metres(3) == 3000",
        sub("units.py", "100", "1000"),
        fault=("units.py", "1000", "100"),
    ),
    coding(
        WEATHER,
        "pass-kelvin",
        "One test fails under `python3 -m unittest`. Run it, then fix the code.",
        "from units import to_kelvin; assert to_kelvin(0) == 273",
        sub("units.py", "- 273", "+ 273"),
        fault=("units.py", "+ 273", "- 273"),
    ),
    coding(
        WEATHER,
        "pass-freezing",
        "Look at report.py and make test_is_freezing pass: 0 degrees counts as freezing.",
        "from report import is_freezing; assert is_freezing(-4) and not is_freezing(1)",
        sub("report.py", "< 0", "<= 0"),
        fault=("report.py", "<= 0", "< 0"),
    ),
    coding(
        WEATHER,
        "rename-avg",
        "Rename avg to mean in stats.py and report.py.",
        "from stats import mean; assert mean([2, 4]) == 3",
        sub("stats.py report.py", "avg", "mean"),
        gone="avg",
    ),
    coding(
        WEATHER,
        "add-coldest",
        "Add a function coldest(values) to stats.py that returns the smallest value.",
        "from stats import coldest; assert coldest([5, 1, 8]) == 1",
        append("stats.py", "def coldest(values): return min(values)"),
    ),
    coding(
        WEATHER,
        "add-wind",
        "Write wind.py with a function is_storm(speed) that is true above 60, and then run the tests.",
        "from wind import is_storm; assert is_storm(61) and not is_storm(60)",
        append("wind.py", "def is_storm(speed): return speed > 60"),
    ),
]
TASKS = {"reported": REPORTED, "tuning": TUNING}
