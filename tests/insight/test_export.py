"""A session leaves in four formats, masked, and comes back from one of them."""

import asyncio
import base64
import json
import re

import pytest
from google.protobuf.json_format import ParseDict
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.semconv._incubating.attributes import gen_ai_attributes

from glasshound.core import events
from glasshound.core.errors import GlasshoundError
from glasshound.insight.export.jsonl_import import import_session
from glasshound.insight.export.redact import mask, masked_events
from glasshound.insight.fork import LATEST
from glasshound.insight.rewind.plan import RewindRequest, rewind
from glasshound.journal.store import Journal
from glasshound.ui.commands.export import FORMATS
from support.driving import drive, open_session, play
from support.forking import forked
from support.harbor import faults_in_atif
from support.recorded import long_turn, record
from support.scripted import call, patch, say, shell

SECRETS = ["ghp_" + "a1" * 18, "AKIA" + "B2" * 8, "hunter2hunter2", "a-key-known-only-later"]


def exported(session, name):
    with Journal() as journal:
        return b"".join(FORMATS[name].write(journal, session, "en")).decode()


@pytest.fixture
def session(rig):
    """With a sub-agent, a failed call, a rewound turn and a compaction."""
    rig.write("a.txt", "alpha\n")

    async def work():
        async with open_session(rig, mode="yes", protected_token_count=0) as opened:
            delegate = call("invoke_agent", agent_name="coder", prompt="Look.")
            await play(rig, opened, call("read_file", file_path="a.txt"), delegate, say("Seen."), say("First."))
            await play(rig, opened, shell("touch x; false"), say("Second."))
            rewind(opened.recorder, RewindRequest(2))
            await play(rig, opened, say("Third."))
            rig.model.script[:] = [say("A summary.")]
            assert await opened.compact()
            await play(rig, opened, say("Fourth."))
            return opened.id

    return asyncio.run(work())


def test_json_lines_come_back_the_same_however_they_were_saved(rig, session, tmp_path):
    file = rig.write("x.jsonl", "\ufeff" + exported(session, "jsonl").replace("\n", " \r\n\r\n"))
    with Journal() as journal, Journal(tmp_path / "other") as other:
        assert import_session(other, file) == session
        for one in (session, *(event.child for event in journal.events(session) if event.type == "sub_agent_start")):
            assert list(other.events(one)) == list(journal.events(one))
        assert import_session(other, file) != session


def test_a_fork_is_imported_with_what_it_shares_and_can_go_on(rig, session):
    rig.model.script[:] = [say("Otherwise.")]
    fork = forked(session, 2, results={LATEST: "beta"})[0].session
    rig.write("x.jsonl", rig.cli("export", fork, "--format", "JSONL").stdout)
    assert rig.cli("sessions", "delete", fork, session).returncode == 0
    assert rig.cli("import", "x.jsonl").stdout == f"{fork}\n"
    rig.turn(say("ok"), flags=f"-r {fork}")
    assert rig.sent("tool") == ["beta"] and "Otherwise." in rig.sent("assistant")


@pytest.mark.parametrize(
    ("spoil", "said"),
    [
        (lambda rows: rows[:-1], "ends here"),
        (lambda rows: rows[1:], "not an exported session"),
        (lambda rows: [], "not an exported session"),
        (lambda rows: [*rows[:5], "{oops", *rows[5:]], r"6\b.*cannot be read"),
        (lambda rows: [*rows, *rows], "past its end"),
        (lambda rows: [row for row in rows if '"type":"parsed"' not in row], "does not follow"),
        (lambda rows: [re.sub(r'"version":\d+', '"version":99', rows[0]), *rows[1:]], "format 99"),
    ],
)
def test_a_spoilt_file_is_refused_whole(rig, session, tmp_path, spoil, said):
    file = rig.write("x.jsonl", "\n".join(spoil(exported(session, "jsonl").splitlines())))
    with Journal(tmp_path / "other") as other:
        with pytest.raises(GlasshoundError, match=said):
            import_session(other, file)
        assert not other.is_taken(session)


@pytest.mark.parametrize("name", FORMATS)
def test_keys_and_what_looks_like_one_are_masked(rig, name, monkeypatch):
    text = f"{SECRETS[0]} {SECRETS[1]} postgres://me:{SECRETS[2]}@db {SECRETS[3]} harmless"
    rig.write("a.txt", text)
    session = drive(rig, call("read_file", file_path="a.txt"), say(text), prompt=text)[0].session
    monkeypatch.setenv("OPENAI_API_KEY", SECRETS[3])
    written = exported(session, name)
    joined = "".join(re.findall(r'"type":"delta","text":"(.*?)"', written))
    assert "harmless" in written and not [secret for secret in SECRETS if secret in written + joined]


@pytest.mark.parametrize("name", FORMATS)
def test_a_value_from_a_secrets_file_is_masked_wherever_it_recurs(rig, name):
    files = {
        "a/.env": 'DEBUG=true\nexport COLOUR="walrus tusk" # why\nCHANNEL=thinking\n',
        "b/.env": "SHAPE=narwhal\n",
        "c/secrets.yaml": "db:\n  word: manatee\n",
        "d/credentials.json": '{"a":"dugong","b":{"c":"beluga"}}',
        "e/.env": "SIZE=porpoise\n",
        "f/.pgpass": "db:5432:app:me:vaquita\n",
        "g/.env": "KIND=grampus\n",
    }
    paths = [rig.write(path, text) for path, text in files.items()]
    rig.write("h/.env", "LOADED=humpback\n")
    values = ("walrus tusk", "narwhal", "manatee", "dugong", "beluga", "porpoise", "vaquita", "grampus", "humpback")
    steps = (
        *(call("read_file", file_path="a/.env"), call("grep", search_string="SHAPE", directory="b/.env")),
        *(shell("cat c/secrets.yaml d/credentials.json"), shell("grep -r SIZE e"), shell(". h/.env; echo $LOADED")),
        *(call("invoke_agent", agent_name="coder", prompt="Look."), shell("cat f/.pgpass"), say("It is vaquita.")),
        say(f"It is true that {', '.join(values)} are harmless."),
    )
    session = drive(rig, *steps, mode="yes", attach=[paths[-1]])[0].session
    for path in paths:
        path.unlink()
    written = exported(session, name)
    joined = "".join(re.findall(r'"type":"delta","text":"(.*?)"', written))
    assert [value for value in values if value in written + joined] == []
    assert "It is true that" in written


SETTINGS = "CACHE_STORE=file\nLOG_CHANNEL=stack\nQUEUE=database\nAPP_NAME=shop\nKIND=function\nTABLE=products\n"


@pytest.mark.slow
@pytest.mark.parametrize("is_read", [False, True])
def test_the_plain_words_of_a_secrets_file_leave_an_export_whole(rig, is_read):
    rig.write(".env", f"{SETTINGS}MODEL=scripted\nTOOL=read_file\nDB_PASSWORD=file_path\ntype=object\n")
    rig.write("a.py", "products = []\n")
    reply = "I changed the file. The stack shows that the shop's database function has no products."
    steps = [call("read_file", file_path=".env")] * is_read + [call("read_file", file_path="a.py"), say(reply)]
    session = drive(rig, *steps, mode="yes")[0].session
    written = exported(session, "jsonl")
    assert re.findall(r"(?<![A-Z]=)\[ma[a-z.]*\]", written) == []
    assert [line for line in SETTINGS.split() if line in written] == []
    rig.write("x.jsonl", written)
    assert rig.cli("replay", rig.cli("import", "x.jsonl").stdout.strip()).returncode == 0


@pytest.mark.parametrize("is_read", [False, True])
@pytest.mark.parametrize("line", ["FOO=correcthorsebattery", "FOO=zorblat-quince", "FOO=hunter2x", "DB_PASS=otter"])
def test_a_distinctive_value_is_masked_though_the_prompt_and_an_ordinary_file_have_it(rig, line, is_read):
    value = line.partition("=")[2]
    rig.write(".env", f"{line}\n")
    rig.write("a.txt", value)
    steps = [call("read_file", file_path="a.txt")] + [call("read_file", file_path=".env")] * is_read
    session = drive(rig, *steps, say(f"It is {value}."), prompt=f"Is it {value}?", mode="yes")[0].session
    assert value not in exported(session, "jsonl")


def test_a_value_that_a_patch_took_out_of_a_secrets_file_stays_secret(rig):
    rig.write(".env", "FOO=narwhal\n")
    steps = patch("*** Add File: a.txt\n+x", "*** Update File: .env\n-FOO=narwhal\n+FOO=walrus"), say("Done.")
    text = exported(drive(rig, *steps, mode="yes")[0].session, "jsonl")
    assert "narwhal" not in text
    assert "walrus" not in text


def test_a_word_that_the_model_copied_to_an_ordinary_file_stays_secret(rig):
    rig.write(".env", "FOO=narwhal\n")
    copy = call("create_file", file_path="a.txt", content="narwhal")
    steps = call("read_file", file_path=".env"), copy, call("read_file", file_path="a.txt"), say("Done.")
    assert "narwhal" not in exported(drive(rig, *steps, mode="yes")[0].session, "jsonl")


@pytest.mark.parametrize("name", FORMATS)
def test_an_export_grows_with_the_session_and_not_with_its_square(rig, name):
    none, some, twice = (len(exported(record(rig.project, long_turn(rig.project, n, 0)), name)) for n in (1, 40, 80))
    assert twice - none < 2.2 * (some - none)


@pytest.mark.harbor
def test_harbor_reads_the_trajectory(rig, session):
    rig.model.script[:] = [say("Otherwise.")]
    text, of_fork = exported(session, "atif"), exported(forked(session, 2, prompt="Else.")[0].session, "atif")
    assert not faults_in_atif(text) and not faults_in_atif(of_fork)
    assert "step_id" in faults_in_atif(text.replace('"step_id": 2', '"step_id": 7'))
    trajectory = json.loads(text)
    own = [step for step in trajectory["steps"] if step["source"] == "agent" and not step.get("is_copied_context")]
    assert [step["message"] for step in own] == ["", "", "First.", "", "Second.", "Third.", "Fourth."]
    assert [bool(step["extra"].get("rewound")) for step in own] == [False] * 3 + [True] * 2 + [False] * 2
    assert "alpha" in own[0]["observation"]["results"][0]["content"]
    assert trajectory["subagent_trajectories"][0]["steps"][-1]["message"] == "Seen."


def test_spans_are_otlp_with_the_conventions_names(session):
    traces = json.loads(exported(session, "otel"))
    for span in traces["resourceSpans"][0]["scopeSpans"][0]["spans"]:
        for key in span.keys() & {"traceId", "spanId", "parentSpanId"}:  # OTLP's one departure from protobuf's JSON
            span[key] = base64.b64encode(bytes.fromhex(span[key])).decode()
    spans = ParseDict(traces, ExportTraceServiceRequest()).resource_spans[0].scope_spans[0].spans
    assert {(len(span.trace_id), len(span.span_id)) for span in spans} == {(16, 8)}
    names = {attribute.key for span in spans for attribute in span.attributes if attribute.key.startswith("gen_ai.")}
    assert not names - {value for value in vars(gen_ai_attributes).values() if isinstance(value, str)}
    by_id = {span.span_id: span for span in spans}
    links = {(by_id[span.parent_span_id].name, span.name) for span in spans if span.parent_span_id}
    assert ("execute_tool invoke_agent", "invoke_agent coder") in links
    assert ("invoke_agent coder", "chat scripted") in links
    assert [span.name for span in spans if span.status.code] == ["execute_tool agent_run_shell_command"]
    assert sum(span.name == "chat scripted" for span in spans) == 9
    assert all(0 < span.start_time_unix_nano <= span.end_time_unix_nano for span in spans)


@pytest.mark.parametrize(
    ("around", "secret"),
    [
        ('password="{}"', "p@ss$w0rd(x)9"),
        ("SECRET_KEY = '{}'", "django-insecure-a1b2$e5(f6)g7?h8"),
        ("'password' => '{}'", "hunter2hunter2"),
        ('password :=\t"{}"', "hunter2hunter2"),
        ('api_key: str = "{}"', "abcd1234efgh"),
        ("DB_PASS={}", "ab$cd1234efgh"),
        ("SECRET_KEY_BASE={}", "abcd1234efgh"),
        ("AccountKey={};", "abcd1234efgh+/=="),
        ("mysql --password {} db", "hunter2hunter2"),
        ('-H "authorization: bearer {}"', "abcd-1234-efgh"),
        ('"Authorization": "Basic {}"', "dXNlcjpwYXNzd29yZA=="),
        ("Authorization: Basic {}", "dXNlcjpwYXNz"),
        ("postgres://me:{}@db/x", "p@s$1word"),
        ("https://hooks.slack.com/services/{}", "T0/B0/" + "aB1" * 8),
        ("x\nAZURE_OPENAI_KEY={}", "0123456789abcdef"),
        ("APP_KEY={}", "base64:abcd+efgh/ijkl="),
        ("MYSQL_PWD={} mysql", "walrus"),
        ("DB_PASSWORD={}", "mysecretpassword"),
        ('PASSWORD="{}"', "correct horse battery"),
        ("  password: {}\n", "correcthorse"),
        ("password = {}", "CorrectHorse"),
        ('os.environ["DB_PASS"] = "{}"', "walrus"),
        ("clientSecret: '{}'", "walrus-narwhal"),
        ("git clone https://{}@example.com/x", "abcdefghijklmnop"),
        ("https://{}:@example.com/x", "abcdefghijklmnopqrstuv"),
        ("mysql -u root -p{} db", "walrus"),
        ("curl -s -u me:{} localhost", "walrus"),
        ("{}", "ya29." + "aB1" * 8),
        ("{}", "whsec_" + "aB1" * 8),
    ],
)
def test_a_secret_is_masked_whole_however_it_is_written(around, secret):
    [event] = masked_events([events.Steering(around.format(secret))], [])
    assert event.text == around.format("[masked".ljust(len(secret) - 1, ".")[: len(secret) - 1] + "]")


@pytest.mark.parametrize(
    "text",
    [
        *("max_token=12345678", "token = tokens_v2[0]", 'password: "${DB_PASSWORD_1}"', "DB_PASS=$PASSWORD_1"),
        *('"token": "the 2nd token is wrong"', '"token": "第2個詞元是錯的請再試一次"', "postgres://me:$PASS@db"),
        *("if token == expected_2nd:", "def f(password: str)", "connect(password=given)", "password = read_password"),
        *('sorted(rows, key="created_at")', "self.password = args.password", "ssh://deployment@host", "PWD=/home/me"),
        *("the password is long", "MAX_TOKENS=4096", "TOKEN_URL=https://example.com/a1b2c3d4", "key: ApiKeyKind"),
    ],
)
def test_what_only_names_a_secret_stays(text):
    assert mask(text, []) == text


def test_a_trajectorys_tokens_are_also_given_with_sub_agents_and_summaries(session):
    totals = json.loads(exported(session, "atif"))["final_metrics"]
    assert (totals["total_completion_tokens"], totals["extra"]["all_completion_tokens"]) == (7 * 8, 9 * 8)


@pytest.mark.parametrize(
    ("model", "body", "expected"),
    [
        (
            "qwen3:8b",
            {"stream": True, "stop": "END", "presence_penalty": 1},
            {"provider.name": "unknown", "request.model": "qwen3:8b", "request.stream": True}
            | {"request.stop_sequences": {"values": [{"stringValue": "END"}]}, "request.presence_penalty": 1.0},
        ),
        (
            "gemini:flash",
            {"generationConfig": {"topP": 0.5, "maxOutputTokens": 9}},
            {"provider.name": "gcp.gemini", "request.model": "flash", "request.top_p": 0.5, "request.max_tokens": "9"},
        ),
    ],
)
def test_a_span_has_the_provider_model_and_settings_of_its_request(rig, model, body, expected):
    start = events.RunStart("native", "coder", model, "Hi.", "en", str(rig.project), mode="")
    session = record(rig.project, [start, events.StepStart(), events.Request(body), events.RunEnd("user_stopped", "")])
    _, chat = json.loads(exported(session, "otel"))["resourceSpans"][0]["scopeSpans"][0]["spans"]
    found = {one["key"].removeprefix("gen_ai."): next(iter(one["value"].values())) for one in chat["attributes"]}
    assert {name: value for name, value in found.items() if name.startswith(("provider.", "request."))} == expected


def test_an_exported_page_keeps_text_as_text(rig):
    session = rig.events(say("Try <img src=x onerror=alert(1)> here."), prompt="<script>alert(2)</script>")[0][
        "session"
    ]
    page = rig.cli("export", session, "--format", "html").stdout
    assert "onerror" in page and "<img src=x" not in page and "<script>alert(2)" not in page
