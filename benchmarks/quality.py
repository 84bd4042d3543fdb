"""Small file-and-shell tasks through Glasshound and pi, on one local model: quality.py [reported|tuning] [MODEL]

Each agent has its defaults, with approvals off, and its own `glasshound serve` in turn, so that neither disturbs the
other's prefix cache. Decoding is greedy. A task is solved if its check passes, with the reply in `$REPLY`.
Prompts may be tuned on the tuning tasks only.
"""

import json
import os
import signal
import subprocess
import sys
import time
from collections import Counter
from contextlib import suppress

from contenders import GLASSHOUND, PEER, install, scratch_place, write

from glasshound.journal.store import Journal

MOST_STEPS, MOST_TOKENS, WINDOW = 5, 150, 8192
FILES = {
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


def says(text):
    return f'echo "$REPLY" | grep -qiwF -- "{text}"'


TASKS = {
    "reported": [
        ("Read notes.txt. Which day is the meeting?", says("Thursday")),
        ("What version is written in version.txt?", says("4.17.2")),
        ("Which port is set in config.json?", says("8421")),
        ("What is MAX_RETRIES in src/limits.py?", says("19")),
        ("Which files are in the folder src?", f"{says('limits.py')} && {says('colours.py')}"),
        ("Which file contains the word quota?", says("old.log")),
        ("Run `python3 answer.py` and tell me what it prints.", says("4181")),
        ("Count the lines of names.txt with wc.", says("7")),
        ("Create hello.txt containing the word sunrise.", "grep -qi sunrise hello.txt"),
        ("Create main.py, which prints ready.", "python3 main.py | grep -qix ready"),
        ('Save {"size": 3} to a new file called data.json.', "tr -d ' \\n' < data.json | grep -qx '{\"size\":3}'"),
        ("In greet.py, replace Helo with Hello.", "python3 greet.py | grep -qx 'Hello, world'"),
        ("Change the port in config.json from 8421 to 9000.", "grep -q 9000 config.json && grep -q debug config.json"),
        ("Set MAX_RETRIES to 5 in src/limits.py.", "grep -qx 'MAX_RETRIES = 5' src/limits.py"),
        ("Delete old.log.", "test ! -e old.log && test -e notes.txt"),
        ("Rename notes.txt to meeting.txt.", "grep -q Thursday meeting.txt && test ! -e notes.txt"),
        ("Make a directory called backup.", "test -d backup"),
        ("Copy version.txt to version.bak.", "grep -q 4.17.2 version.bak && cmp version.txt version.bak"),
        ("Run the script build.sh with sh.", "grep -qx built artifact.txt"),
        ("Sort names.txt into a new file sorted.txt.", "sort names.txt | cmp - sorted.txt"),
    ],
    "tuning": [
        ("Which colour is BACKGROUND in src/colours.py?", says("teal")),
        ("Which error is in old.log?", says("quota")),
        ("Write the word ok to status.txt.", "grep -qi ok status.txt"),
        ("In notes.txt, change Thursday to Friday.", "grep -q 'moved to Friday' notes.txt"),
        ("Run `uname` and tell me the output.", says("Linux")),
        ("Remove the file greet.py.", "test ! -e greet.py && test -e notes.txt"),
    ],
}


def served(home):
    """The steps and tokens so far, as the server's own journal has them."""
    with Journal(home) as journal:
        events = (event for one in journal.sessions() for event in journal.stored_events(one.session))
        used = [event.usage for event in events if event.type == "model_end" and event.usage]
    return Counter(
        steps=len(used), input=sum(one.input_tokens for one in used), output=sum(one.output_tokens for one in used)
    )


def attempt(contender, place, server_home, prompt, check):
    subprocess.run(["find", place.project, "-mindepth", "1", "-delete"], check=True)
    write(place.project, FILES)
    before, began = served(server_home), time.monotonic()
    flags = ["--yes"] if contender is GLASSHOUND else []
    process = place.start(*contender.command, *flags, "-p", prompt, stdout=subprocess.PIPE, text=True)
    while process.poll() is None and (served(server_home) - before)["steps"] <= MOST_STEPS:  # pi has no such limit
        with suppress(subprocess.TimeoutExpired):
            process.wait(0.5)
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    reply, seconds = process.communicate()[0], time.monotonic() - began
    checked = subprocess.run(
        check, shell=True, cwd=place.project, env=place.env | {"REPLY": reply}, capture_output=True
    )
    tally = served(server_home) - before + Counter(solved=checked.returncode == 0, seconds=round(seconds, 1))
    print(contender.name, prompt, json.dumps(tally), repr(reply[:150]), file=sys.stderr, flush=True)
    return tally


def run(contender, tasks, model):
    with scratch_place() as server, scratch_place() as place:
        settings = ("--temperature", "0", "--set", f"max_new_tokens={MOST_TOKENS}")
        serve = (GLASSHOUND.command[0], *settings, "serve", "-m", model, "--port", "0")
        env = os.environ | {"GLASSHOUND_HOME": str(server.home)}  # with the user's own model cache
        process = subprocess.Popen(serve, env=env, stdout=subprocess.PIPE, text=True)
        try:
            place.use(process.stdout.readline().strip(), model, WINDOW, MOST_TOKENS)
            return sum((attempt(contender, place, server.home, *task) for task in tasks), Counter())
        finally:
            process.kill()


if __name__ == "__main__":
    which, model = [*sys.argv[1:], *["reported", "smollm2"][len(sys.argv) - 1 :]]
    install(PEER)
    for contender in (GLASSHOUND, PEER):
        total = run(contender, TASKS[which], model)
        print(
            f"{contender.name}: {total['solved']} of {len(TASKS[which])} solved, {total['steps']} steps, "
            f"{total['input']:,} tokens in, {total['output']:,} out, {total['seconds']:.0f} s"
        )
