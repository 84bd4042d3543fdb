"""`glasshound serve` as a process, and the official client. Run as a program, this serves a scripted backend."""

import json
import re
import sys
import time
from pathlib import Path

from support.rig import lines

STALL = "⏸"  # in a script: the model gets no further until it is released


class Serving:
    def __init__(self, rig, model, *flags, scripted=False):
        import openai  # not in the server's process, which would start slower

        self.rig, self.model = rig, model
        self._script = rig.project / "script.json"
        args, command = (*flags, "serve", "-m", model, "--port", "0"), rig.command
        if scripted:
            rig.command, args = sys.executable, ("-m", "support.serving", *args)
            rig.add_python_path(Path(__file__).parents[1])
        self.process = rig.start(*args)
        rig.command = command
        self.url = self.process.stdout.readline().strip()
        assert self.url, self.process.stderr.read()
        self.client = openai.OpenAI(base_url=self.url, api_key="sk-only-for-the-header", timeout=120)

    def will_write(self, text):
        self._script.write_text(json.dumps(text))

    def release(self):
        self._script.with_name("released").touch()

    def ask(self, *messages, **more):
        chat = [{"role": "user", "content": message} if isinstance(message, str) else message for message in messages]
        return self.client.chat.completions.create(**{"model": self.model, "messages": chat} | more)

    def sessions(self):
        """Newest first."""
        listed = lines(self.rig.cli("sessions", "--json").stdout)
        return [info["session"] for info in sorted(listed, key=lambda info: -info["created"])]

    def events(self, session=None):
        return lines(self.rig.cli("events", session or self.sessions()[0]).stdout)


def _serve_a_script():
    from glasshound.models.local.checkpoint import open_checkpoint
    from glasshound.models.local.hub import Folder
    from glasshound.models.local.model import WeightsCache
    from glasshound.models.local.runner import Runner
    from glasshound.ui.cli.main import main
    from support.backends import Wishing

    class Scripted(Wishing):
        def prefill(self, prompt, *rest):
            controls, self.output, self.stall = self.vocabulary.controls, [], None
            marks = "|".join(map(re.escape, [STALL, *controls]))
            for piece in re.split(f"({marks})", json.loads(Path("script.json").read_text())):
                if piece == STALL:
                    self.stall = len(self.output)
                else:
                    self.output += [controls[piece]] if piece in controls else [id for id, _ in encode(piece)]
            return super().prefill(prompt, *rest)

        def feed(self, ids, job):
            while len(self.written) + 1 == self.stall and not Path("released").exists():
                job.check()
                time.sleep(0.01)
            return super().feed(ids, job)

    checkpoint = open_checkpoint(Folder(sys.argv[sys.argv.index("-m") + 1].removeprefix("local:")))
    family, vocabulary, encode = checkpoint.family, checkpoint.vocabulary, checkpoint.vocabulary.encode
    runner = Runner(family, vocabulary, Scripted(family, vocabulary, []))
    WeightsCache.take = lambda *_: runner
    main()


if __name__ == "__main__":
    _serve_a_script()
