"""Parse a shell command line with tree-sitter's bash grammar. Nothing here runs or expands anything."""

import glob
import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache, lru_cache
from typing import NamedTuple

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

MAX_READ = 2_000_000  # characters of commands; each level of nesting reads its text again
MAX_QUOTED_TEXTS = 4  # in one line, which is parsed again for each

_STATEMENTS = {"program", "list", "pipeline", "redirected_statement", "command"}
_OPERATORS = {"&&", "||", ";", "|"}
_COMMANDS = {"command", "declaration_command", "unset_command"}
_REDIRECTS = {"file_redirect", "heredoc_redirect", "herestring_redirect"}
_HARMLESS_REDIRECT = re.compile(r"[12&]?> ?/dev/null|[12]?>&[12]")
# The grammar and bash disagree on backslashes and unusual white space, so a plain word must match this too.
_PLAIN_WORD = re.compile(
    r"""(?!#)(?>(?:[^\s\x00-\x1f\\'"`$;&|<>(){}]|'[^'\0]*'|"(?>(?:[^"\\$`\0]|\\[^\n\0])*)\$?"|"""
    r"\\[()!*.|]|(?<=@)\{[\w-]+\})+)"  # as in `find \( -name \*.py \)` and `stash@{0}`
)
_CHOICES = re.compile(r"([\w.*/=-]*)\{([\w.*/-]+(?:,[\w.*/-]+)+)\}([\w.*/-]*)")  # as in `--include=*.{js,ts}`
_BLANKS = re.compile(rb"(?>(?:[ \t]+(?:\\\n)?)*)")  # a line may be continued between words
_WORD_PART = re.compile(
    r"""'(?P<single>[^']*)'|"(?P<double>(?:[^"\\]|\\.)*)"|\\(?P<escaped>.)|(?P<bare>[^'"\\]+|.)""", re.DOTALL
)
_EXPANSION = re.compile(r"[$`]|\{[^{}]*(,|\.\.)|[<>]\(|(^|[=:])~[^/]")  # the last is `~+`, `~-` or `~user`
_HEREDOC = re.compile(r"""(?<!<)<<-?[ \t]*(['"\\]?)([\w-]+)['"]?(.*)\n((?s:.*?))^\t*\2$""", re.MULTILINE)
_QUOTED_TEXT = re.compile(r""""\$\(cat <<[ ]?(['"])(\w+)\1\n""", re.ASCII)
# What the grammar and bash read differently, each with a spelling on which they agree.
_MISREAD = (
    (r"(?<!\\)((?:\\\\)*)\\\n", r"\1"),  # a line that is continued in the middle of a word
    (r"\n\\", r"\n''\\"),  # a line that begins with a backslash
    (r"(=[=~])([ \t]*\n)", r"\1''\2"),  # a line that ends in what looks like an operator
    (r"[^\S \t\n]", "_"),  # to bash, other white space is part of a word
)


class Word(NamedTuple):
    text: str  # without its quotes; a variable or a substitution stays as it was written
    pattern: str = ""  # the glob that the shell expands, if it is one
    is_dynamic: bool = False  # only the running shell knows its value


@dataclass
class ParsedCommand:
    source: str
    words: list[Word]
    is_piped: bool = False  # another command's output is its input
    # Only `plain_commands` fills in these two.
    operator: str = ";"  # what stands before it
    redirects: list[str] = field(default_factory=list)

    @property
    def texts(self) -> list[str]:
        return [word.text for word in self.words]


@dataclass
class Script:
    """Every command in a line, including those in substitutions, loops and functions."""

    commands: list[ParsedCommand] = field(default_factory=list)
    reads: list[Word] = field(default_factory=list)  # the files of `<`
    writes: list[Word] = field(default_factory=list)  # the files of `>`
    inputs: list[str] = field(default_factory=list)  # here-documents and here-strings
    pipelines: list[str] = field(default_factory=list)
    variables: list[tuple[str, Word]] = field(default_factory=list)  # each value that an assignment or a loop gives
    is_cut: bool = False  # too long to read in full

    def extend(self, other: "Script") -> None:
        for name in ("commands", "reads", "writes", "inputs", "pipelines", "variables"):
            getattr(self, name).extend(getattr(other, name))
        self.is_cut |= other.is_cut


@lru_cache(maxsize=256)
def plain_commands(line: str) -> Sequence[ParsedCommand]:
    """Return the commands of a line made only of literal words, globs, `&&`, `||`, `;`, pipes and line breaks.

    Output may be merged or discarded, as in `2>&1`. Comments are left out. Any other syntax gives no commands.
    """
    source = line.encode(errors="replace")
    root = _parser().parse(source).root_node
    if root.has_error:
        return ()
    commands: list[ParsedCommand] = []
    end, operator = 0, ""
    for node, parent in _walk(root, into=_STATEMENTS):
        if node.type == "command":
            before = source[end : node.start_byte]
            if b"\n" in before and not before.strip(b" \t\n"):
                end = node.start_byte
            elif commands and not operator:
                return ()
            words = [word_of(one) for word in _word_sources(node) for one in _with_each_choice(word)]
            commands.append(ParsedCommand(_source(node), words, operator == "|", operator or ";"))
            operator = ""
        if node.type in _STATEMENTS:
            continue
        gap, end = source[end : node.start_byte], node.end_byte
        if node.type == "comment" and parent.type != "command":
            is_plain, gap = bool(gap) or not node.start_byte, gap.replace(b"\n", b"")
        elif node.type in _REDIRECTS:
            is_plain = bool(gap and commands and not operator and _HARMLESS_REDIRECT.fullmatch(_source(node)))
            if is_plain:
                commands[-1].redirects.append(_source(node))
        elif parent.type == "command":
            is_word = _PLAIN_WORD.fullmatch(_source(node)) or _CHOICES.fullmatch(_source(node))
            is_plain = node.type != "variable_assignment" and bool(is_word)
        else:
            is_plain, operator = node.type in _OPERATORS, node.type
        if not is_plain or not _BLANKS.fullmatch(gap):
            return ()
    is_dynamic = any(word.is_dynamic for command in commands for word in command.words)
    return () if is_dynamic or source[end:].strip(b" \t") else tuple(commands)


def with_texts_inline(line: str) -> str:
    """Spell each `"$(cat <<'EOF' ... EOF)"`, in which models write a commit's message, as the text that it gives."""
    start = 0
    for _ in range(MAX_QUOTED_TEXTS):
        if not (opening := _QUOTED_TEXT.search(line, start)):
            break
        before, (text, _, rest) = line[: opening.start()], line[opening.end() - 1 :].partition(f"\n{opening[2]}")
        # Within quotes or a comment it is no substitution. Only in a word does a further letter change the commands.
        in_word = (commands := plain_commands(f"{before}a")) and commands != plain_commands(f"{before}b")
        if not (in_word and (closing := re.match(r'\n[ \t]*\)"', rest))):
            break
        before += shlex.quote(text[1:].rstrip("\n"))
        line, start = before + rest[closing.end() :], len(before)
    return line


def _with_each_choice(word: str) -> list[str]:
    found = _CHOICES.fullmatch(word)
    return [found[1] + choice + found[3] for choice in found[2].split(",")] if found else [word]


def parse(line: str) -> Script:
    """Find all that a line might do. Where it cannot be parsed, err towards finding more commands."""
    for misread, equivalent in _MISREAD:
        line = re.sub(misread, equivalent, line)
    script = Script()
    root = _parser().parse(line.encode(errors="replace")).root_node
    if root.has_error and line.count("<<") < 100:  # the grammar fails on many valid lines that begin a here-document
        for quote, _, _, body in _HEREDOC.findall(line):
            _add_heredoc(script, body, is_quoted=bool(quote))
        line = _HEREDOC.sub(r"\3", line)
        root = _parser().parse(line.encode(errors="replace")).root_node
    budget, is_piped = MAX_READ, False
    for node, parent in _walk(root):
        if (
            node.type in (*_COMMANDS, "pipeline", "expansion")
            and (budget := budget - node.end_byte + node.start_byte) < 0
        ):
            script.is_cut = True
            break
        if node.type in _COMMANDS:
            script.commands.append(ParsedCommand(_source(node), [*map(word_of, _word_sources(node))], is_piped))
        is_piped = node.type in ("|", "|&") or (is_piped and node.type == "redirected_statement")
        _add_details(script, node, parent)
    if root.has_error:
        script.commands += _split(line)
    script.commands = [command for command in script.commands if command.words]
    return script


def _add_details(script: Script, node: Node, parent: Node) -> None:
    match node.type:
        case "file_redirect":
            _add_redirect(script, node)
        case "herestring_redirect":
            script.inputs += [word_of(_source(child)).text for child in node.named_children]
        case "heredoc_body":
            starts = (_source(child) for child in parent.children if child.type == "heredoc_start")
            _add_heredoc(script, _source(node), is_quoted=bool(re.search(r"""['"\\]""", next(starts, ""))))
        case "pipeline":
            script.pipelines.append(" | ".join(_source(child) for child in node.named_children))
        case "variable_assignment" | "for_statement":
            if name := node.child_by_field_name("name") or node.child_by_field_name("variable"):
                values = node.children_by_field_name("value")
                script.variables += [(_source(name), word_of(_source(value))) for value in values]
        case "expansion":  # the grammar takes backticks in `${...}` for text
            script.commands += [one for inner in re.findall(r"`([^`]*)`", _source(node)) for one in _split(inner)]


def _add_heredoc(script: Script, body: str, is_quoted: bool) -> None:
    """The grammar misses some substitutions in an unquoted here-document, but finds them in a string."""
    script.inputs.append(body)
    if not is_quoted and re.search(r"`|\$\(", body):
        text = re.sub(r'\\.|"|<<', "_", body, flags=re.DOTALL)
        script.commands += parse(f': "{text}"').commands[1:]


@cache
def _parser() -> Parser:
    return Parser(Language(tree_sitter_bash.language()))


def _walk(root: Node, into: set[str] | None = None) -> Iterator[tuple[Node, Node]]:
    """Yield each node with its parent, in text order. Not recursive, as a line may nest without limit."""
    stack = [(root, root)]
    while stack:
        yield (pair := stack.pop())
        if into is None or pair[0].type in into:
            stack += [(child, pair[0]) for child in reversed(pair[0].children)]


def _source(node: Node) -> str:
    return (node.text or b"").decode(errors="replace")


def _word_sources(command: Node) -> list[str]:
    sources: list[str] = []
    end = -1
    for child in command.children:
        if child.type in _REDIRECTS or (child.type == "variable_assignment" and not sources):
            continue
        if child.start_byte == end:  # one word to bash, though the grammar split it
            sources[-1] += _source(child)
        else:
            sources.append(_source(child))
        end = child.end_byte
    return sources


def word_of(source: str) -> Word:
    texts, patterns, unquoted, is_dynamic = [], [], [], False
    for part in _WORD_PART.finditer(source):
        text = part[part.lastgroup or 0]
        if part.lastgroup == "double":
            is_dynamic |= bool(re.search(r"[$`].", re.sub(r"\\.", "", text)))
            text = re.sub(r"""\\([$`"\\])""", r"\1", text)
        texts.append(text)
        patterns.append(text if part.lastgroup == "bare" else glob.escape(text))
        unquoted.append(text if part.lastgroup == "bare" else "_")
    bare = "".join(unquoted)
    pattern = "".join(patterns) if re.search(r"[*?[]", bare) else ""
    return Word("".join(texts), pattern, is_dynamic or bool(_EXPANSION.search(bare)))


def _add_redirect(script: Script, redirect: Node) -> None:
    words = [word_of(_source(child)) for child in redirect.children_by_field_name("destination")]
    operator = next((child.type for child in redirect.children if not child.is_named), ">")
    if words and not (operator.endswith("&") and words[0].text.isdecimal()):
        (script.reads if operator == "<" else script.writes).append(words[0])
    if script.commands:  # the grammar counts arguments that follow a redirect as part of it
        script.commands[-1].words += words[1:]


def _split(text: str) -> list[ParsedCommand]:
    """Split at every operator and blank, ignoring quotes."""
    pieces = re.split(r"[;&|()`\n]|\{\s", text)
    return [ParsedCommand(piece, [word_of(word.strip("'\"")) for word in piece.split()]) for piece in pieces]
