"""What counts as a secret: which names, values and files. `Secrets` masks those that this process knows."""

import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from fnmatch import translate
from functools import cache, lru_cache
from itertools import islice
from pathlib import Path
from typing import AnyStr, ClassVar
from urllib.parse import unquote

from glasshound.core.api_keys import saved_keys
from glasshound.core.errors import GlasshoundError
from glasshound.core.files import home

MASK = "[masked key]"
MAX_UNTRUSTED, MAX_UNTRUSTED_LENGTH = 200, 2000  # of the keys in a project's file, as each slows all masking
Span = tuple[int, int]

# Names of variables, fields, headers and flags.

# These count at the end of a word too, as in PGPASSWORD and APIKEY.
_SECRET_ENDINGS = ("password", "passwd", "passphrase", "secret", "token", "key", "credential", "pass", "pwd")
_LOOKALIKES = ("askpass", "bypass", "compass", "multipass", "overpass", "renderpass", "subpass", "oldpwd")
_SECRET_WORDS = ("pw", "pat", "authorization", "webhook")
_SECRET_LAST_WORDS = ("auth", "cookie", "salt")
# Every secret's name holds one of these, which lets a long text be searched for a few literals.
NAME_STEMS = ("pass", "secret", "token", "key", "credential", "pw", "pat", "auth", "cookie", "salt", "webhook")
# A name that ends in one of these says something about a secret, and holds none.
_ABOUT_A_SECRET = frozenset(
    """file path dir sock socket url uri endpoint host port domain name user username email id type kind method mode
    scheme provider backend helper command cmd header prefix format algorithm length size limit count ttl timeout
    expiry enabled required field env var""".split()  # noqa: SIM905
)
_OTHER_KEYS = frozenset("public publishable primary foreign sort partition cache project config gpg cancel".split())  # noqa: SIM905
# Commands do not get these. Other secrets stay in their environment, since `gh` and `aws` need theirs.
_PROVIDER_KEY = re.compile(r".*_API_?KEY|.*_AUTH_TOKEN|HF_TOKEN|HUGGING_FACE_HUB_TOKEN", re.IGNORECASE)


def is_provider_key(name: str) -> bool:
    return bool(_PROVIDER_KEY.fullmatch(name))


@lru_cache(maxsize=1024)
def is_secret_name(name: str) -> bool:
    """Whether a name, in any spelling, holds a secret: `DB_PASS`, `x-api-key`, `clientSecret`, `--password`."""
    words = [word for word in _words_in(name) if word not in _LOOKALIKES]
    if not words or name == "PWD" or (words[-1] in _ABOUT_A_SECRET and "webhook" not in words):
        return False
    if not _OTHER_KEYS.isdisjoint(words) and "api" not in words and "private" not in words:
        words = [word for word in words if word != "key"]
    singular = [word if word == "tokens" or word.endswith("pass") else word.removesuffix("s") for word in words]
    if singular[-1] in _SECRET_LAST_WORDS:
        return True
    return any(word in _SECRET_WORDS or word.endswith(_SECRET_ENDINGS) for word in singular)


def _words_in(name: str) -> list[str]:
    return [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)]


# Values.

# Tokens that are recognised by their format, under any name: each prefix, and a pattern for the rest.
TOKEN_SHAPES = {
    "sk-": r"(?=[\w-]{0,80}[A-Z\d])[\w-]{20,}",
    "sk_": r"(?:live|test)_\w{16,}",
    "rk_": r"(?:live|test)_\w{16,}",
    "whsec_": r"[\w+/]{24,}",
    "ya29.": r"[\w.-]{20,}",
    "gsk_": r"\w{40,}",
    "xai-": r"[A-Za-z\d]{40,}",
    "hf_": r"[A-Za-z\d]{30,}",
    "gh": r"[pousr]_[A-Za-z\d]{30,}",
    "github_pat_": r"\w{30,}",
    "glpat-": r"[\w-]{20,}",
    "xox": r"[abeprs]-[\w-]{10,}",
    "npm_": r"[A-Za-z\d]{36,}",
    "pypi-AgE": r"[\w-]{30,}",
    "AKIA": r"[A-Z\d]{16}\b",
    "ASIA": r"[A-Z\d]{16}\b",
    "AIza": r"[\w-]{35}(?![\w+/-])",
    "eyJ": r"[\w-]{8,500}\.eyJ[\w-]{8,}\.[\w-]*",
}
# The group is the secret: a password, a token in place of the user, and a token with a dummy password.
URL_CREDENTIALS = (
    r"://[^\s/:@\"\\]{0,100}:(?!\$)([^\s/\"\\{<]{3,200})@",
    r"://(?<!ssh://)([\w.~%+=-]{8,500})@",
    r"://([\w.~%+=-]{20,500}):[\w-]{0,20}@",
)
_TOKEN_STARTS = tuple(TOKEN_SHAPES)
# Settings, well-known defaults and the names of types. They are no secret under any name.
_ORDINARY = frozenset(
    """true false yes no on off none null nil undefined auto default required optional enabled disabled empty unset
    debug info warn warning error dev development test testing staging prod production local localhost 127.0.0.1
    0.0.0.0 http https utf-8 utf8 json text user admin root guest postgres postgresql mysql redis sqlite ollama
    password secret token value changeme example dummy bearer basic str string bytes bool boolean int any""".split()  # noqa: SIM905
)
# What settings are often set to, and what requests are built of. Masking one everywhere would garble both.
COMMON_WORDS = frozenset(
    """database memory cookie session filesystem storage public private console stdout stderr single syslog
    memcached mongodb mariadb rabbitmq docker server client worker service project application backend frontend
    sandbox release verbose critical strict normal standard latest master custom simple internal english
    system assistant developer function object number integer content contents message messages arguments parameters
    properties description stream thinking reasoning summary signature ephemeral output instructions
    tool_call tool_calls tool_use tool_result function_call""".split()  # noqa: SIM905
)
# The passwords of tutorials and development set-ups, which tests and examples spell out too.
_WEAK_PASSWORD = (
    r"(?:[-_ ]?(?:p[a@]ssw[o0]rd|passwd|pass|pwd?|secret|token|key|admin|root|user|guest|test(?:ing)?|dev|local|demo"
    r"|example|dummy|default|change|me|it|this|my|your|here|db|postgres|mysql|redis|minio|qwerty|letmein|welcome))*"
    r"[-_]?(?:\d|(?:12|123|1234|12345|123456|1234567|12345678|123456789))?!?"
    r"|[a-z]+[-_](?:dev|test|local)|(?:dev|test|local)[-_][a-z]+"
)
_RELATIVE_PATH = (
    r"(?:[\w.=-]+/)+[\w.-]+\.[a-z][a-z\d]{1,6}|(?:[a-z\d_.-]+/)+|(?:[a-z\d_.-]+/){2,}[a-z\d_.-]+"
    r"|[\w.-]+\.(?:csv|jsonl?|ya?ml|toml|txt|xml|html|pdf|png|jpg|zip|gz|parquet|sql|log|pem|key|crt|p12|tfstate)"
)
# A long run of letters and digits that is a whole value, or the value of a header in a list.
_RANDOM_VALUE = r"(?:^|[=:\s]|%20)(?=[\w+/-]*\d)(?=[\w+/-]*[A-Za-z])([\w+/-]{16,}=*)(?=$|[,;\s]|%3D)"


def is_ordinary(value: str) -> bool:
    """Whether a value is a setting, a path or a placeholder, and so no secret under any name."""
    if len(value) < 3 or value.lower() in _ORDINARY or value.startswith(("~/", "./", "../", "${", "$(", "[masked")):
        return True
    if value.startswith("/"):  # a key in base64 can begin so too
        return value.islower() or os.path.lexists("/".join(value.split("/")[:2]))
    if ("/" in value or "." in value) and len(value) < 500 and re.fullmatch(_RELATIVE_PATH, value):
        return True
    return bool(re.fullmatch(r"(?i)(sk-)?not?[-_](key|needed|required|used).*", value))


def _is_distinctive(value: str) -> bool:
    """Whether it can be masked wherever it stands, without garbling prose, code or the project's own path."""
    if len(value) < 8 or re.fullmatch(r"(?!sk-)(?:[A-Z]?[a-z_-]{7,15}|[A-Z_-]{8,15})", value):
        return False
    return value not in os.environ.get("PWD", "")


def _is_own_password(password: str, value: str) -> bool:
    """Whether a password is unusual enough to mask everywhere. `value` is the variable that holds it."""
    if len(password) < 8 or password.lower() in COMMON_WORDS or re.fullmatch(_WEAK_PASSWORD, password.lower()):
        return False
    # In development, a password often repeats the name of the project, the user or the database.
    names = (value for name, value in os.environ.items() if name.endswith(("USER", "NAME", "_DB", "DATABASE")))
    if password in names or f"://{password}:{password}@" in value or value.endswith(f"/{password}"):
        return False
    return password not in os.environ.get("PWD", "") and not os.path.lexists(password)


def secrets_within(value: str) -> Iterator[str]:
    """Yield the secret parts of a URL or a connection string. The model may need the other parts."""
    if "@" in value and "://" in value:
        for pattern in URL_CREDENTIALS:
            for found in re.findall(pattern, value):
                yield from {found, unquote(found)}
    if "=" in value:
        for name, found in re.findall(r"(?<![\w.-])([\w.-]+)=(?!\$)([^\s;&\"']+)", value):
            yield from {found, unquote(found)} if is_secret_name(name) else ()


def secrets_of(name: str, value: str) -> Iterator[str]:
    """Yield the secrets in the value of a variable, a header or a field."""
    value = value.strip()
    is_address = "://" in value and "webhook" not in name.lower()
    if (is_secret_name(name) and not is_address) or value.startswith("Bearer "):
        yield re.sub(r"(?i)^(bearer|basic|token)\s+", "", value)
    elif value.startswith(_TOKEN_STARTS):
        shapes = (re.escape(start) + rest for start, rest in TOKEN_SHAPES.items() if value.startswith(start))
        yield from (value for shape in shapes if re.fullmatch(shape, value))
    elif len(value) >= 16 and not is_address and _may_carry_a_token(name):
        yield from re.findall(_RANDOM_VALUE, value)
    yield from secrets_within(value)


def secrets_in_config(text: str) -> Iterator[str]:
    """Yield the secrets of a JSON or TOML file by its text alone, so that those of a broken entry count too."""
    name = r"""(?<![\w.-])(?:(--[\w-]{1,99}+)["',\s]++|([\w.-]{1,99}+)["']?\s*+[:=]\s*+["']?)"""
    value = rf"""(?=((?:(?i:bearer|basic|token) )?[^\s"'$]{{16,{MAX_UNTRUSTED_LENGTH}}}))"""
    for found in islice(re.finditer(name + value, text), 10 * MAX_UNTRUSTED):
        yield from secrets_of(found[1] or found[2], found[3])


def shown_value(name: str, value: str) -> str:
    """Return the value of a variable or a flag with its secrets masked."""
    for secret in filter(None, list(secrets_of(name, value))):
        value = value.replace(secret, MASK)
    return value


def _may_carry_a_token(name: str) -> bool:
    """True for names like BW_SESSION and OTEL_EXPORTER_OTLP_HEADERS, where only the value can tell."""
    if not any(map(name.lower().__contains__, ("session", "header", "bearer", "jwt", "license"))):
        return False
    last = _words_in(name)[-1]
    return last == "header" or last not in _ABOUT_A_SECRET


# Files. Letter case does not matter, since some file systems ignore it.

SECRET_FILES = (
    *(".env", ".env[-_.~]*", "*.env", ".envrc", ".dev.vars", ".netrc", ".npmrc", ".pypirc", ".pgpass", ".my.cnf"),
    *("*.pem", "*.key", "*.p12", "*.pfx", "*.ppk", "*.kdbx", "id_rsa*", "id_dsa*", "id_ecdsa*", "id_ed25519*"),
    *("credentials", "credentials.json", "credentials.toml", ".credentials.json", ".git-credentials", ".vault-token"),
    *("secrets.json", "secrets.toml", "secrets.yaml", "secrets.yml", "kubeconfig", "*.tfstate", ".*_history"),
    *("*.tfstate.backup", "*.tfvars", "*.tfvars.json", ".terraformrc", "*.tfrc.json", "*.kubeconfig", "*.keytab"),
    *("*service[-_]account*.json", "*serviceaccount*.json", "*-adminsdk-*.json", "client_secret*.json", "token.json"),
    *("*[-_.]credentials.json", "*[-_]key.json", "*accesskeys.csv", "credentials.csv", "credentials.y*ml"),
    *("*.p8", "*.jks", "*.keystore", "key.properties", "keystore.properties", "local.settings.json"),
    *(".htpasswd", ".s3cfg", ".boto", ".dockercfg", "rclone.conf", ".secrets", ".vault[-_]pass*"),
)
# These mark a file to copy and fill in: `.env.example`, `example.tfvars`, `service-account.sample.json`.
_TEMPLATES = frozenset(("example", "sample", "template"))
# These hold credentials wherever they are, in a copy of a home folder too. A folder counts with all that it holds.
_SECRET_PLACES = (
    *(".ssh", ".gnupg", ".password-store", ".mozilla", ".aws/config", ".aws/sso", ".aws/cli", ".kube/config"),
    *(".docker/config.json", ".config/gcloud", "gh/hosts.yml", ".claude.json", ".codex/auth.json"),
    *("opencode/auth.json", ".pi/agent/auth.json", ".gemini/oauth_creds.json", ".code_puppy/puppy.cfg"),
)
# Programs keep their credentials in the hidden entries of a home folder and in these, under names that no list could
# keep up with. So all of that is secret, except what is known to hold only code and instructions.
_PROGRAMS_FOLDERS = ("library", "appdata", "snap")
_OPEN_IN_HOME = (
    *(".gitignore", ".editorconfig", ".vimrc", ".inputrc", ".tmux.conf", ".venv", ".virtualenvs", ".pyenv", ".nvm"),
    *(".rustup", ".cargo/registry", ".cargo/git", ".m2/repository", ".local/lib"),
    *(".claude/claude.md", ".claude/agents", ".claude/commands", ".claude/rules", ".codex/agents.md"),
    *("library/mobile documents", "library/cloudstorage"),
)
_OPEN_FOLDERS = frozenset(("skills", "worktrees", "site-packages", "node_modules"))
# Many programs share each of these, so working in one does not make all of it the user's project.
_SHARED_IN_HOME = (".config", ".cache", ".local", ".local/share", ".local/state", "library/application support")
_OWN_SECRETS = ("keys.json", "extra_models.json", "mcp_servers.json", "mcp", "prompt_history")
_SECRET_ENTRIES = tuple(f"/{place}/" for place in _SECRET_PLACES)
_SECRET_PLACE_NAMES = frozenset(place.rpartition("/")[2] for place in _SECRET_PLACES)


def is_secret_file(path: str | Path, project: str | Path = "") -> bool:
    """Whether a file or folder may hold credentials, by its absolute path alone: it is not opened, and need not exist.

    `project` is the folder that the user works in. One such as ~/.config/nvim is judged like any other project.
    """
    lowered = os.fspath(path).casefold()
    folder, _, name = lowered.rpartition("/")
    if _secret_file_name().match(name) and not _is_template(name):
        return True
    if _is_in_secret_place(folder) or (name in _SECRET_PLACE_NAMES and _is_in_secret_place(lowered)):
        return True
    homes, own = _homes(os.environ.get("HOME"), os.environ.get("GLASSHOUND_HOME"))
    for one in own:  # it holds projects too, and reading the rest of it needs approval
        if f"{lowered}/".startswith(one):
            return _is_under(lowered[len(one) :], _OWN_SECRETS)
    found = homes.match(lowered)
    return found is not None and _is_program_data(lowered, found.end(), os.fspath(project).casefold())


def _is_template(name: str) -> bool:
    return name == "go.env" or name.removesuffix(".json").removesuffix(".tfvars").rpartition(".")[2] in _TEMPLATES


@cache
def _secret_file_name() -> re.Pattern[str]:
    return re.compile("|".join(map(translate, SECRET_FILES)))


@lru_cache(maxsize=256)
def _is_in_secret_place(path: str) -> bool:
    return any(map(f"{path}/".__contains__, _SECRET_ENTRIES))


@cache
def _homes(*_variables: str | None) -> tuple[re.Pattern[str], tuple[str, ...]]:
    """A pattern for any user's home folder where a program's entry follows, and the spellings of Glasshound's own."""
    user, own = ({str(one).casefold().rstrip("/"), os.path.realpath(one).casefold()} for one in (Path.home(), home()))
    folders = "|".join([*map(re.escape, user), r"/root|(?:/var)?/home/[^/]+|(?:/mnt/\w)?/users/[^/]+"])
    entries = "|".join(rf"{name}(?:/|\Z)" for name in _PROGRAMS_FOLDERS)
    return re.compile(rf"(?:{folders})/(?=\.|{entries})"), tuple(f"{one}/" for one in own - user)


def _is_program_data(path: str, start: int, project: str) -> bool:
    """`start` is where the part below the home folder begins."""
    inside, chosen = path[start:], project[start:]
    if chosen and chosen not in (*_SHARED_IN_HOME, *_PROGRAMS_FOLDERS) and _is_under(path, [project]):
        return False
    return not _is_under(inside, _OPEN_IN_HOME) and _OPEN_FOLDERS.isdisjoint(inside.split("/"))


def _is_under(path: str, folders: Iterable[str]) -> bool:
    return any(path == folder or path.startswith(f"{folder}/") for folder in folders)


class Secrets:
    """The secrets that this process knows of: those in its environment, the saved keys, and any that are added."""

    added_anywhere: ClassVar[set[str]] = set()  # to any instance: the crash log belongs to no one session

    def __init__(self) -> None:
        self.values: list[str] = []  # those that are masked wherever they stand
        # Each text to look for, longest first since one may hold another, with the secret's place in it.
        self._targets: dict[str, Span] = {}
        self._in_json: list[bytes] = []
        self._starts: set[str] = set()  # the first two characters of each
        self._firsts: set[str] = set()
        self._withheld: set[str] = set()
        for name, value in os.environ.items():
            self.add_variable(name, value)
        self.add(filter(None, saved_keys().values()))

    def add_variable(self, name: str, value: str) -> None:
        """Mask the secrets in a variable of the environment."""
        if found := [*secrets_of(name, value)]:
            if is_provider_key(name):
                self.add(found)
            elif name.upper().endswith("KEY"):  # a plain word here is more often a column's name than a secret
                self.add(found, withhold=False)
            else:
                self._mask_everywhere(one for one in _lines(found) if _is_own_password(one, value))
            self._add_in_context(name, value, found)

    def add(self, keys: Iterable[str], withhold: bool = True) -> None:
        """Mask these from now on. With `withhold`, commands get no variable that holds one."""
        real = set(filter(_is_distinctive, _lines(keys)))
        Secrets.added_anywhere |= real
        self._withheld |= real if withhold else set()
        self._mask_everywhere(real)

    def add_untrusted(self, found: Iterable[str]) -> None:
        """Mask only the long words of what a project calls secret, or it could hide any text from the user."""
        words = (word for text in found for word in re.findall(r"[\w-]{16,}", text) if re.search(r"\d", word))
        self.add(islice(words, MAX_UNTRUSTED), withhold=False)

    def mask(self, text: AnyStr) -> AnyStr:
        for target, (start, end) in self._targets.items():
            masked = target[:start] + MASK + target[end:]
            if isinstance(text, str):
                text = text.replace(target, masked)
            else:
                text = text.replace(target.encode(), masked.encode())
        return text

    def is_in_json(self, data: bytes) -> bool:
        """Whether any string or number of this JSON may hold a secret."""
        return any(map(data.__contains__, self._in_json))

    def spans(self, text: str) -> list[Span]:
        """Return the positions of the secrets, sorted and not overlapping."""
        found = []
        for target, (start, end) in self._targets.items():
            place = text.find(target)
            while place >= 0:
                found.append((place + start, place + end))
                place = text.find(target, place + len(target))
        return merge_spans(found)

    def may_begin_in(self, text: str) -> bool:
        """A fast check of whether the text may contain a secret, or end with the start of one."""
        return text[-1:] in self._firsts or any(map(text.__contains__, self._starts))

    def settled_length(self, text: str) -> int:
        """Return how much of a stream's text can be masked now. The rest may be the start of a secret."""
        size = cut = len(text)
        for target in self._targets:
            start = text.find(target[0], max(size - len(target) + 1, 0), cut)
            while start >= 0 and not target.startswith(text[start:]):
                start = text.find(target[0], start + 1, cut)
            cut = cut if start < 0 else start
        for target in self._targets if cut < size else ():  # the end of one secret can look like the start of another
            if (start := text.find(target, max(cut - len(target) + 1, 0), cut + len(target) - 1)) >= 0:
                cut = start
        return cut

    def safe_environment(self, added: Mapping[str, str] = {}) -> dict[str, str]:
        """Return the environment for a command, without any provider's key under any name."""
        return {
            name: value
            for name, value in {**os.environ, **added}.items()
            if not is_provider_key(name) and not any(key in value for key in self._withheld)
        }

    def _mask_everywhere(self, keys: Iterable[str]) -> None:
        if new := set(keys).difference(self.values):
            self.values = sorted({*self.values, *new}, key=len, reverse=True)
            self._look_for({form: (0, len(form)) for key in new for form in spellings(key)})

    def _add_in_context(self, name: str, value: str, found: list[str]) -> None:
        """A password that is short or well known is masked only beside its name, or within its URL."""
        for secret in found:
            if secret in self.values or is_ordinary(secret) or not secret.isprintable():
                continue
            if (start := max(value.find(f"{secret}@"), 0) or value.rfind(secret)) > 0:
                contexts = [(value[:start], value[start + len(secret) :][:1])]
            else:  # as env, export -p, set, Python and JSON print a variable
                contexts = [(lead.format(name), "") for lead in ("{}=", '{}="', "{}='", "{}': '", '{}": "')]
            texts = {lead + secret + rest: (len(lead), len(lead + secret)) for lead, rest in contexts}
            self._look_for({text: span for text, span in texts.items() if text.isprintable()})

    def _look_for(self, texts: dict[str, Span]) -> None:
        self._targets = dict(sorted((self._targets | texts).items(), key=lambda item: -len(item[0])))
        self._starts = {text[:2] for text in self._targets}
        self._firsts = {text[0] for text in self._targets}
        self._in_json = [json.dumps(text, ensure_ascii=False)[1:-1].encode() for text in self._targets]


def _lines(keys: Iterable[str]) -> set[str]:
    """Return the lines worth masking. A private key has many lines, and tools show text a line at a time."""
    lines = {line.strip() for key in keys for line in key.splitlines() if not line.startswith("-----")}
    return {line for line in lines if line.isprintable() and not is_ordinary(line)}


def spellings(secret: str) -> set[str]:
    """Return a secret with its JSON-escaped forms, because a call's arguments are streamed and sent as JSON text."""
    return {secret, json.dumps(secret)[1:-1], json.dumps(secret, ensure_ascii=False)[1:-1]}


def merge_spans(spans: Iterable[Span]) -> list[Span]:
    result: list[Span] = []
    for start, end in sorted(spans):
        if result and start < result[-1][1]:
            result[-1] = (result[-1][0], max(end, result[-1][1]))
        else:
            result.append((start, end))
    return result


def refuse_mask(arguments: object) -> None:
    """Raise if a call holds a mask, the journal's or an export's. It would be used in place of the real secret."""
    text = repr(arguments)
    if "[masked" in text and re.search(r"\[masked(\\* key|\.{2,})\\*\]", text):
        raise GlasshoundError("secrets.mask_in_call", mask=MASK)
