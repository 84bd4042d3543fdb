"""Everything that can happen in a session. Events carry message codes and data, which front ends translate."""

from typing import Any, Literal, get_args

from msgspec import UNSET, Struct

from glasshound.core.event_fields import Alternative as Alternative
from glasshound.core.event_fields import Candidate as Candidate
from glasshound.core.event_fields import CheckpointFile as CheckpointFile
from glasshound.core.event_fields import Constraints as Constraints
from glasshound.core.event_fields import Guess as Guess
from glasshound.core.event_fields import Invoked as Invoked
from glasshound.core.event_fields import MediaRun as MediaRun
from glasshound.core.event_fields import ReportedToken as ReportedToken
from glasshound.core.event_fields import Share as Share
from glasshound.core.event_fields import Usage as Usage
from glasshound.core.i18n import Lang, LocalizedMessage, translate
from glasshound.core.messages import Json, Media, PromptSection, ToolCallRequest, ToolSpec

Channel = Literal["thinking", "reply", "tool_call"]
Stage = Literal["download", "load", "start", "prefill", "compare", "silence"]
Finish = Literal["stop", "length"]
Outcome = Literal["ok", "failed", "invalid", "refused", "stopped", "interrupted"]
StopReason = Literal[
    "no_tool_call",
    "max_steps",
    "max_new_tokens",
    "budget",
    "user_stopped",
    "approval_timeout",
    "format_errors",
    "stuck",
    "error",
]
JobState = Literal["running", "ended", "stopped", "user_stopped", "closed", "lost"]
Level = Literal["info", "success", "warning", "error"]
Action = Literal[
    "blocked", "changed_arguments", "replaced_result", "added_note", "changed_messages", "chose_model", "retried"
]


class Event(Struct, tag_field="type", kw_only=True, omit_defaults=True):
    """The base of all events. The recorder fills in these fields. Turns and steps count from 1 through a session."""

    seq: int = 0
    session: str = ""
    time: float = 0.0
    turn: int | None = None
    step: int | None = None

    @property
    def type(self) -> str:
        return str(self.__struct_config__.tag)


class RunStart(Event, tag="run_start"):
    harness: str
    agent: str
    model: str
    prompt: str
    lang: Lang
    folder: str
    mode: str
    attached: tuple[PromptSection, ...] = ()  # text files, which the model reads after the prompt
    media: tuple[Media, ...] = ()
    parent: str | None = None  # a sub-agent's parent session, and the call that started it
    parent_call: str | None = None
    settings: dict[str, str] = {}  # per-run overrides that a fork or a replay needs
    sandbox: bool = False  # whether commands run in the sandbox, where they need no approval
    constraints: Constraints | None = None
    skill: str | None = None  # the skill that the user invoked, whose instructions the prompt holds
    returns_to: tuple[str, str] | None = None  # the session's agent and model, if another agent takes just this turn
    invoked: Invoked | None = None


class Fork(Event, tag="fork"):
    """A fork's first event. The fork shares what came before `ancestor`'s step `at`, and continues that turn."""

    ancestor: str
    at: int
    agent: str
    model: str
    folder: str
    mode: str
    settings: dict[str, str] = {}
    prompt: str | None = None  # replaces the turn's prompt
    results: dict[str, str] = {}  # replacement observations, by call id
    token: int | None = None  # counts from 1: earlier tokens of the step are kept, and `text` replaces this one
    text: str | None = None
    reload: bool = False  # whether the system prompt is rebuilt from the current files
    sandbox: bool = False
    attached: tuple[PromptSection, ...] | None = None  # replaces the turn's, if `prompt` has other `@` files
    media: tuple[Media, ...] | None = None
    constraints: Constraints | None = None
    returns_to: tuple[str, str] | None = None  # as in RunStart


class Instructions(Event, tag="instructions"):
    """The system prompt and the tools, each with its source. Stored only when they differ from the last."""

    system: tuple[PromptSection, ...]
    tools: tuple[ToolSpec, ...]
    changed: tuple[str, ...] = ()  # the sources that differ, and so broke the cache


class StepStart(Event, tag="step_start"):
    window: int | None = None  # in tokens, as Glasshound's own loop took it to be
    window_assumed: bool = False


class Request(Event, tag="request"):
    """The body sent to a hosted model. With `kept`, it is a delta from the previous request (see `request_delta`)."""

    body: Json
    kept: dict[str, list[int | tuple[int, int]]] = {}


class ModelInfo(Event, tag="model_info"):
    """A local model's description and decoding settings. It comes once a turn, before the first context."""

    backend: str
    family: str
    window: int
    architecture: Json
    decoding: Json  # the user's settings, with the family's defaults for the rest
    special_tokens: dict[str, int]
    files: tuple[CheckpointFile, ...] = ()


class Context(Event, tag="context"):
    """The prompt as a local model reads it. Its first `kept` characters equal those of the previous context."""

    text: str
    tokens: int
    media_tokens: int
    shares: tuple[Share, ...] = ()
    media: tuple[MediaRun, ...] = ()
    kept: int = 0


class Prefill(Event, tag="prefill"):
    tokens: int  # computed now
    cached: int  # found in the KV cache
    seconds: float


class Progress(Event, tag="progress"):
    """Slow work, or a server's silence. `done` and `total` count bytes, tensors, percent, tokens or seconds."""

    stage: Stage
    done: int
    total: int | None = None


class Delta(Event, tag="delta"):
    """A chunk of streamed text, which need not be one token."""

    text: str
    channel: Channel
    tokens: tuple[ReportedToken, ...] = ()  # where the server reported them; together they spell `text`


class Token(Event, tag="token"):
    """Probabilities are the model's own, before temperature and cuts. Rank 1 is the likeliest."""

    id: int
    text: str  # empty while a character is still incomplete
    channel: Channel
    probability: float | None = None
    rank: int | None = None
    top: tuple[Candidate, ...] = ()
    special: bool = False  # a control token, and no part of the reply
    forced: bool = False  # the grammar rejected the token that the model sampled
    draft: Guess | None = None
    copied: bool = False  # a fork copied it from its ancestor's step
    given: bool = False  # the user chose it


class ModelEnd(Event, tag="model_end"):
    finish: Finish
    seconds: float
    first_output_seconds: float | None = None
    usage: Usage | None = None
    cost: float | None = None  # US dollars; absent where the price is unknown
    drafted: int | None = None  # speculative decoding: the tokens drafted, and those accepted
    drafts_kept: int | None = None
    kept_at: tuple[int, ...] = ()  # token positions from 0, for backends that do not mark each token
    turned_down_at: tuple[int, ...] = ()


class Parsed(Event, tag="parsed"):
    """The model's parsed output. `errors` says what could not be parsed."""

    thinking: str
    reply: str
    calls: tuple[ToolCallRequest, ...]
    errors: tuple[LocalizedMessage, ...] = ()
    author: str = ""
    echo: Json = {}  # what the model needs sent back unchanged, such as signatures


class ToolCall(Event, tag="tool_call"):
    """Has the tool's documented name and arguments. The `parsed` event has the call as the model wrote it."""

    call_id: str
    name: str
    arguments: Json
    called: str | None = None  # the name that the model wrote, if the call was translated
    embedded_in: str | None = None  # the skill or command that made the call, where the model did not


class ApprovalRequest(Event, tag="approval_request"):
    """Waits for a `decide` command. Approval of a plan works the same way, with `why` set to `plan`."""

    call_id: str
    name: str
    why: str  # a key of `locales/approval.toml`
    subject: str  # the path or the command
    diff: str | None = None
    rule: str | None = None  # what "always" would allow
    arguments: Json = {}  # the final arguments, for calls that have no diff to show
    agent: str | None = None  # the sub-agent that asks
    reason: str | None = None  # the ask rule that matched, or the reason that a plugin gave
    rules: tuple[str, ...] = ()  # those that `rule` shows together: a compound command has one for each part
    timeout: float | None = None  # the seconds for which it waits, if they are limited


class Approval(Event, tag="approval"):
    call_id: str
    allowed: bool
    by: Literal["user", "nobody", "timeout"]
    reason: str | None = None
    rule: str | None = None


class ToolStart(Event, tag="tool_start"):
    call_id: str
    waived_by: str | None = None  # the mode or the allow rule that made approval unnecessary, or `only reads`


class ToolOutput(Event, tag="tool_output"):
    """Live output of a running command, for the user. The model reads the `tool_result` instead."""

    call_id: str
    text: str


class ToolResult(Event, tag="tool_result"):
    """Follows each tool_call once, even after a refusal, a stop or a crash."""

    call_id: str
    name: str
    outcome: Outcome
    observation: str
    seconds: float | None = None
    repeated: bool = False  # the same call gave the same observation earlier in this turn
    diff: str | None = None
    changed: tuple[str, ...] = ()  # the files that the call wrote or removed, relative to the project if inside it
    seen: dict[str, str] = {}  # by path, the fingerprint of each file as the model now knows it
    skill: str | None = None  # the name of the skill whose instructions these are
    todos: tuple[str, ...] | None = None  # the open ones, if the call wrote the list
    shown: tuple[Media, ...] = ()  # for the model
    images: tuple[str, ...] = ()  # paths for the user; the model never reads them
    refusal: LocalizedMessage | None = None  # why the approval check refused it
    from_snapshots: bool = False  # `diff` is what a program was seen to change, and a line of `observation` lists it

    @property
    def edit_diff(self) -> str | None:
        """The diff, if the model wrote that change itself."""
        return None if self.from_snapshots else self.diff


class Job(Event, tag="job"):
    """A background job started or ended, which can happen between turns. A sub-agent's is in the root session."""

    job: int
    command: str  # on one line, and shortened
    state: JobState  # "closed" with its session, or "lost" to a kill or a fork
    status: int | None = None


class JobChanges(Event, tag="job_changes"):
    """What a background job changed between calls. It follows the job's end, or comes before the turn's."""

    job: int
    changed: tuple[str, ...]
    diff: str


class Reminder(Event, tag="reminder"):
    """A message from the harness to the model that is not the result of a call."""

    cause: str
    observation: str


class Orientation(Event, tag="orientation"):
    """Where the model is. It reads `observation` before the running turn's prompt, in the same message."""

    observation: str
    facts: dict[str, str] = {}  # what it states, so that a later turn can tell what has changed
    whole: bool = False  # else it holds only the changes since earlier ones


class FolderRules(Event, tag="folder_rules"):
    """The instructions of a folder in which the model has just worked. It reads them at the end of the last result."""

    path: str  # of their file, relative to the project
    observation: str


class Steering(Event, tag="steering"):
    """What the user typed during the turn, at the point where the model first reads it."""

    text: str


class ModeChanged(Event, tag="mode_changed"):
    """The rest of the turn asks for approval in this mode, and so do its sub-agents."""

    mode: str


class Question(Event, tag="question"):
    """Waits for an `answer` command. The call gets the answers: an MCP tool's go to its server."""

    call_id: str
    questions: tuple[Json, ...]
    timeout: float | None = None


class CompactionStart(Event, tag="compaction_start"):
    """Any requests from here to `compaction` ask for a summary, and belong to no step."""

    cause: Literal["threshold", "window_full", "user"]
    tokens: int  # an estimate
    focus: str = ""  # what the user asked the summary to keep


class Compaction(Event, tag="compaction"):
    """`observation` replaces the hidden exchanges, each identified by the seq of its first event."""

    strategy: Literal["summarization", "truncation"]
    hidden: tuple[int, ...]
    observation: str
    result_characters: int | None = None  # the results that remain are cut to this length
    tokens: int | None = None  # an estimate of the size afterwards, unless results are cut


class ResultsCleared(Event, tag="results_cleared"):
    """The model reads a short note in place of each of these old results."""

    notes: dict[str, str]  # by call id
    tokens: int  # an estimate of what this freed


class HistoryEdit(Event, tag="history_edit"):
    """The user hid exchanges from the model. The journal keeps them."""

    action: Literal["pop", "truncate", "prune", "restart"]  # "restart": a watched program began a new conversation
    hidden: tuple[int, ...]
    turns: int | None = None  # how many, if the user counted in turns


class Snapshot(Event, tag="snapshot"):
    """A folder's files before or after a call or a rewind. A sub-agent's snapshots are in the root session."""

    folder: str
    moment: Literal["before", "after"]
    call_id: str = ""  # empty around a rewind
    name: str = ""  # the tool's
    edit: bool = False  # whether the call writes just one file
    tree: str = ""  # its digest in the snapshot store, which is separate from the journal
    whole: bool = False  # whether the tree has the whole folder
    since: str = ""  # the tree from which the agent's changes led to this one
    changed: tuple[str, ...] = ()  # the first few of the changed paths
    unseen: tuple[str, ...] = ()  # what an edit changed outside the tree; only older journals have any
    fault: LocalizedMessage | None = None  # why there is no whole tree
    paths: tuple[str, ...] = ()  # the paths that an edit names; its tree holds only these
    goal: str = ""  # the tree that a rewind is about to write, so that a killed one can be rolled back
    killed_at: float | None = None  # when a killed call was last seen running, if this snapshot was taken later
    removed: tuple[str, ...] = ()  # paths outside the tree that a command removed
    checked: bool = False  # check_command or a hook followed the edit, and may have changed other files
    jobs: tuple[int, ...] = ()  # no call ran since `since`: the changes are the user's unless one ends in the turn


class Rewind(Event, tag="rewind"):
    """The user went back to before `to_turn`, or undid the rewind whose seq is `undoes`.

    `rewound` and `reverted` are whole lists, so a session's latest rewind alone says how its turns stand.
    """

    to_turn: int
    conversation: bool
    files: bool
    rewound: tuple[int, ...] = ()  # every turn that is now out of the conversation
    reverted: tuple[int, ...] = ()  # every turn whose changes to files are now undone
    undoes: int | None = None
    changed: tuple[str, ...] = ()  # the paths that it wrote or removed
    left: tuple[LocalizedMessage, ...] = ()  # what it could not undo
    observation: str = ""  # tells a model that still remembers its edits that they are gone
    saved_in: str = ""  # the folder that has what it removed or overwrote
    path: str = ""  # a revert: only this file, and only what `to_turn` did to it, or with 0 what the session did


class MediaDropped(Event, tag="media_dropped"):
    """The provider refused a request that held this file, so the model reads `observation` in its place."""

    media: Media
    observation: str


class SubAgentStart(Event, tag="sub_agent_start"):
    """Its events are in the session `child`. The model knows that session as `label`."""

    call_id: str
    child: str
    label: str
    agent: str
    model: str


class SubAgentUsage(Event, tag="sub_agent_usage"):
    """One request of a sub-agent, at any depth. A session's total is these plus its own `model_end` events."""

    call_id: str
    child: str
    usage: Usage | None = None
    cost: float | None = None


class SubAgentChanges(Event, tag="sub_agent_changes"):
    """The files that one call of a sub-agent changed, at any depth."""

    call_id: str
    changed: tuple[str, ...]


class PromptChanged(Event, tag="prompt_changed"):
    """The model reads this in place of the turn's prompt."""

    plugin: str  # or `/NAME`, for a skill or a Markdown command
    prompt: str

    @property
    def is_expansion(self) -> bool:
        return self.plugin.startswith("/")


class PluginAction(Event, tag="plugin_action"):
    """A plugin changed the turn. `text` is the reason, the note, the chosen model or the replaced observation."""

    plugin: str
    phase: str
    action: Action
    call_id: str | None = None
    arguments: Json | None = None
    text: str = ""


class PluginMessage(Event, tag="plugin_message"):
    """For the user alone, in the plugin's own words."""

    plugin: str
    level: Level
    text: str


class PluginError(Event, tag="plugin_error"):
    plugin: str
    phase: str
    cause: str


class _Report(Event):
    code: str
    data: dict[str, Any] = {}

    def worded(self, lang: Lang) -> str:
        return translate(self.code, lang, **self.data)


class Notice(_Report, tag="notice"):
    """Information for the user. The turn continues."""


class Retry(_Report, tag="retry", kw_only=True):
    """The request failed and is sent again after `seconds`. Discard what it had streamed."""

    attempt: int
    seconds: float


class Error(_Report, tag="error"):
    """Ends the turn."""


class RunEnd(Event, tag="run_end"):
    """The totals include the turn's sub-agents. Each is absent if any part of it is unknown."""

    stop_reason: StopReason
    reply: str
    usage: Usage | None = None
    cost: float | None = None
    refused: int | None = None  # calls
    changed: tuple[str, ...] | None = None  # as in `ToolResult`, sorted
    output: Any = UNSET  # the reply's JSON value, if it fits the turn's output schema


# These are numerous, so they are stored in batches. They are not part of the conversation.
STREAMED = (Delta, Token, ToolOutput, Progress)

# Match on this, and end with `assert_never`, to have mypy check that a reader handles every event.
AnyEvent = (
    RunStart | Fork | Instructions | StepStart | Request | ModelInfo | Context | Prefill | Progress | Delta | Token
    | ModelEnd | Parsed | ToolCall | ApprovalRequest | Approval | ToolStart | ToolOutput | ToolResult | Reminder
    | Steering | ModeChanged | Question | CompactionStart | Compaction | HistoryEdit | Snapshot | Rewind
    | MediaDropped | SubAgentStart | SubAgentUsage | PromptChanged | PluginAction | PluginMessage | PluginError
    | Orientation | FolderRules | ResultsCleared | SubAgentChanges | JobChanges
    | Job | Notice | Retry | Error | RunEnd
)  # fmt: skip
TYPES: dict[str, type[AnyEvent]] = {str(kind.__struct_config__.tag): kind for kind in get_args(AnyEvent)}
