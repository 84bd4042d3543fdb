"""Find the commands that a line runs through others, such as `sudo` and `sh -c`, or via variables and braces."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice

from glasshound.permissions import shell
from glasshound.permissions.shell import ParsedCommand, Script, Word

MAX_WORDS = 20_000  # of all the commands in a line
MAX_EXPANSIONS = 100  # of one word

# These run the command in their arguments.
_WRAPPERS = {
    *("sudo", "doas", "env", "command", "builtin", "exec", "coproc", "time", "timeout", "nohup", "nice", "ionice"),
    *("stdbuf", "setsid", "xargs", "parallel", "watch", "strace", "caffeinate", "busybox", "flock", "source", "."),
    *("npx", "bunx", "uvx", "sh", "bash", "dash", "ksh", "zsh"),
}
# These do so after the word given.
_WRAPPERS_AFTER = {
    **dict.fromkeys(("uv", "poetry", "pipenv", "conda"), "run"),
    **dict.fromkeys(("bundle", "npm", "pnpm", "yarn", "mise"), "exec"),
    "python": "-m",
    "git": "foreach",
}
_TAKES_A_VALUE = re.compile(
    r"-[a-zA-Z]*[aCdgIknopPsu]|--(with|python|project|directory|extra|group|package|user|signal)"
)
_SHELLS = {"sh", "bash", "dash", "ksh", "zsh", "fish"}
_EVALUATORS = {*_SHELLS, "trap", "watch", "su", "flock", "parallel"}  # an argument may be a whole line
_FIND_ACTIONS = {"-exec", "-execdir", "-ok", "-okdir"}
_VARIABLE = re.compile(r"\$(\w+)|\$\{(\w+)\}")
_KNOWN_SUBSTITUTIONS = ((r"^(~\+|\$\(pwd\))", "$PWD"), (r"^\$\((?:which|command -v) ([\w.-]+)\)", r"\1"))


def program_of(words: Sequence[Word]) -> str:
    return words[0].text.rpartition("/")[2]


def parse_nested(line: str) -> Script:
    """Parse a line, adding its inner commands and filling in the variables that it sets."""
    script = shell.parse(line)
    pending, script.commands = script.commands[::-1], []
    seen: set[tuple[Word, ...] | str] = set()
    variables, known, budget = defaultdict[str, list[Word]](list), 0, MAX_WORDS
    printed = [" ".join(one.texts[1:]) for one in pending if program_of(one.words) in ("echo", "printf")]
    while pending and budget > 0:
        for name, value in script.variables[known:]:
            variables[name] += expansions(value, variables)[: MAX_EXPANSIONS - len(variables[name])]
        known = len(script.variables)
        for command in _expand_command(pending.pop(), variables):
            budget -= len(command.words)
            if tuple(command.words) in seen:
                continue
            seen.add(tuple(command.words))
            script.commands.append(command)
            pending += (ParsedCommand("", words, command.is_piped) for words in islice(_wrapped(command.words), 20))
            for inner in map(shell.parse, set(_lines_run(command, [*script.inputs, *printed])) - seen):
                pending += inner.commands[::-1]
                inner.commands = []
                script.extend(inner)
            seen.update(_lines_run(command, [*script.inputs, *printed]))
    script.is_cut |= bool(pending)
    script.reads = [one for word in script.reads for one in expansions(word, variables)]
    script.writes = [one for word in script.writes for one in expansions(word, variables)]
    return script


def expansions(word: Word, variables: Mapping[str, Sequence[Word]]) -> list[Word]:
    """Return the words that variables and braces may expand to. What cannot be known stays dynamic."""
    if not word.is_dynamic or len(word.text) > 1000:
        return [word]
    text = word.text
    for substitution, value in _KNOWN_SUBSTITUTIONS:
        text = re.sub(substitution, value, text)
    texts = [text]
    for found in islice(_VARIABLE.finditer(text), 10):
        name = found[1] or found[2]
        outer = "." if name == "PWD" else os.environ.get(name, found[0])
        values = [value.text for value in variables.get(name, ())] or [outer]
        texts = [one.replace(found[0], value, 1) for one in texts for value in values][:MAX_EXPANSIONS]
    texts = [*islice((one for text in texts for one in expand_braces(text)), MAX_EXPANSIONS)]
    return [Word(one, one if re.search(r"[*?[]", one) else "", bool(re.search(r"[$`{]|^~[^/]", one))) for one in texts]


def expand_braces(text: str) -> list[str]:
    """`a{b,c}` is `ab` and `ac`."""
    texts, done = [text], list[str]()
    while texts and len(texts) + len(done) < MAX_EXPANSIONS:
        one = texts.pop()
        if found := re.search(r"(?<!\$)\{([^{},]*,[^{}]*)\}", one):
            texts += [one[: found.start()] + part + one[found.end() :] for part in reversed(found[1].split(","))]
        else:
            done.append(one)
    return done + texts


def _expand_command(command: ParsedCommand, variables: Mapping[str, Sequence[Word]]) -> Iterator[ParsedCommand]:
    first, *others = command.words
    arguments = [one for word in others for one in expansions(word, variables)]
    if not first.is_dynamic:
        yield ParsedCommand(command.source, [first, *arguments], command.is_piped)
        return
    programs = expansions(first, variables)
    is_one_command = "{" in first.text.replace("${", "")  # braces give one command's words, and a loop several commands
    for start in [programs] if is_one_command else [[program] for program in programs]:
        words = [part for word in start for part in ([word] if word.is_dynamic else map(Word, word.text.split()))]
        if words or arguments:
            yield ParsedCommand(command.source, [*words, *arguments], command.is_piped)


def _wrapped(words: list[Word]) -> Iterator[list[Word]]:
    program, texts = program_of(words), [word.text for word in words]
    if program == "find":
        yield from (words[at:] for at, text in enumerate(texts[:-1], 1) if text in _FIND_ACTIONS)
    if (after := _WRAPPERS_AFTER.get(program.rstrip("0123456789."))) in texts[:4]:
        first = texts.index(after or "") + 1
    elif program in _WRAPPERS and texts[:2] not in (["command", "-v"], ["command", "-V"]):
        first = 1
    else:
        return
    for at in range(first, len(words)):
        if not re.match(r"-|\w+=|\d|\{$|!$", texts[at]):
            yield words[at:]
            may_be_a_value = at > first and _TAKES_A_VALUE.fullmatch(texts[at - 1])
            if not (may_be_a_value or words[at].is_dynamic or (program, at) == ("flock", first)):
                return


def _lines_run(command: ParsedCommand, inputs: Sequence[str]) -> list[str]:
    """`inputs` are the texts that the same line may feed to a shell."""
    program, texts = program_of(command.words), command.texts
    pairs = zip(texts[1:], texts, strict=False)
    operands = [text for text, before in pairs if not (text.startswith("-") or re.fullmatch(r"-\w*o", before))]
    if program == "eval":
        return [" ".join(texts[1:])]
    if program in _SHELLS and not operands:
        return [text.replace("\\n", "\n") for text in inputs]
    if program in _EVALUATORS or (program, "foreach" in texts) == ("git", True) or texts[:2] == ["env", "-S"]:
        return [text for text in operands if re.search(r"[\s;&|<>]", text)]
    return []
