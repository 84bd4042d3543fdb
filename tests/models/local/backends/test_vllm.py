import asyncio
import json
import shutil
import socket
import subprocess
import sys
from contextlib import aclosing, closing

import pytest

from glasshound.core.errors import GlasshoundError
from glasshound.core.messages import Media, Sampling, ToolSpec, UserMessage
from glasshound.core.settings import Settings
from glasshound.models.base import ContextOverflowError, ModelRequest, RetryableError
from glasshound.models.local.backends.vllm import backend
from glasshound.models.local.backends.vllm.client import COMPLETIONS, GENERATE
from glasshound.models.local.model import LocalModel, _weights_cache
from support.hub import Hub
from support.media import picture
from support.rig import lines
from support.vllm_mock import MockVllm, ask_vllm, spelt

pytestmark = pytest.mark.vllm
SCALE_OUT = "--enable-scale-out"
PROCESSED = "--logprobs-mode=processed_logprobs"
MASKS = (SCALE_OUT, PROCESSED, "--return-sampling-mask")
DRAFTS = ('--speculative-config={"method":"mtp"}', "--per-request-spec-decode-metrics")
KEY = "sk-vllm-0123456789abcdef"
END = "<|im_end|>"
READ = ToolSpec("read", "", {"type": "object", "properties": {"path": {"type": "string"}}, "required": ["path"]})
both_routes = pytest.mark.parametrize("route", [(SCALE_OUT,), ()], ids=["generate", "completions"])


@pytest.fixture
def qwen(members):
    return members("qwen3_5_nothink", media=True)


@pytest.fixture
def serve(qwen, monkeypatch):
    started = []

    def start(*flags, folder=qwen.folder, root=None, key=None, script=(f"Hi{END}",)):
        started.append(mock := MockVllm(folder, root or str(folder), "--served-model-name=served", *flags, key=key))
        mock.script += script
        monkeypatch.setenv("VLLM_URL", mock.url)
        return mock

    yield start
    _weights_cache().clear()
    for mock in started:
        mock.close()
        assert not mock.faults


def model(name="served", **settings):
    return LocalModel(name, Settings(**settings), "vllm")


def failure(ask, *args, kind=GlasshoundError, **sampling):
    with pytest.raises(kind) as caught:
        ask(*args, **sampling)
    return caught.value


def notices(step):
    return [notice.code for notice in step.all("notice")]


def test_the_mock_refuses_what_vllm_would_refuse_or_pass_over(serve):
    mock = serve(SCALE_OUT, script=["a"] * 3)
    body = {"model": "served", "stream": True, "token_ids": [1]}
    assert mock.answer(GENERATE, body | {"sampling_params": {"logprobs": 5}}, probe=False)[0] == 200
    for params in ({"logprobs": "five"}, {"log_probs": 5}):
        with pytest.raises(AssertionError):
            mock.answer(GENERATE, body | {"sampling_params": params}, probe=False)
    for flag in ("--scale-out", '--speculative-config={"method":"lookup"}'):
        with pytest.raises(AssertionError):
            ask_vllm("flags", argv=["model", flag])


@both_routes
def test_the_ids_are_made_here_and_the_figures_are_the_servers(serve, ask, qwen, route):
    mock = serve(*route, "--max-model-len=500", script=[f"森!{END}"])
    mock.rank = 3
    step = ask(served := model(), f"Say {END}", temperature=0.7, top_p=0.9, seed=5)

    ((path, body),) = mock.requests
    sent, params = body.get("token_ids") or body["prompt"], body.get("sampling_params", body)
    assert path == (GENERATE if route else COMPLETIONS) == step.one("model_info").architecture["route"]
    assert qwen.vocabulary.decode(sent) == step.one("context").text and len(sent) == step.one("context").tokens
    assert sent.count(qwen.vocabulary.controls[END]) == 1  # the user's own stays text
    assert [params[name] for name in ("temperature", "top_p", "top_k", "seed", "max_tokens")] == [0.7, 0.9, 20, 5, 8]
    assert step.ids == spelt(qwen.folder, f"森!{END}") and step.one("parsed").reply == "森!"
    for token in step.all("token"):
        assert (token.probability, token.rank) == (pytest.approx(0.1), 3) and token.top[2].id == token.id
        assert [other.probability for other in token.top] == pytest.approx([0.4, 0.2, 0.1, 0.08, 0.06])
        assert not any(other.cut for other in token.top)
    end = step.one("model_end")
    assert (end.finish, end.drafted, end.usage.cache_read_tokens, served.window) == ("stop", None, None, 500)
    assert not step.all("prefill") and not notices(step)


@both_routes
def test_a_token_below_the_top_five_has_a_rank_only_where_the_server_gives_one(serve, ask, route):
    serve(*route).rank = 7
    token = ask(model(), "Hello").all("token")[0]
    assert (token.rank, token.probability) == (7 if route else None, pytest.approx(0.02))
    assert len(token.top) == 5 and token.id not in [other.id for other in token.top]


@both_routes
def test_the_limit_and_the_cached_tokens(serve, ask, route):
    serve(*route, "--enable-prompt-tokens-details", script=["abcdef"])
    end = ask(model(), "Hello", max_new_tokens=3).one("model_end")
    assert (end.finish, end.usage.output_tokens) == ("length", 3)
    assert 0 < end.usage.cache_read_tokens == end.usage.input_tokens // 16 * 16


def test_a_server_without_the_route_at_all_is_asked_for_completions(serve, ask):
    (mock := serve()).flags["enable_scale_out"] = None
    assert ask(model(), "Hello").one("parsed").reply == "Hi" and mock.requests[0][0] == COMPLETIONS


def test_masks_mark_what_was_cut(serve, ask):
    serve(*MASKS)
    step = ask(model(), "Hello", top_k=2)
    top = step.all("token")[0].top
    assert [other.cut for other in top] == [False, False, True, True, True]
    assert [other.probability for other in top] == pytest.approx([2 / 3, 1 / 3, 0, 0, 0])
    assert notices(step) == ["vllm.processed"] and step.one("model_info").architecture["sampling_masks"]


def test_a_server_with_masks_can_be_greedy_and_says_when_it_needs_a_top_k(serve, ask):
    mock = serve(*MASKS, script=["a"])
    mock.rank = 2
    assert ask(model(), "Hello", temperature=0, max_new_tokens=1).one("parsed").reply == "b"
    assert failure(ask, model(), "Hello", top_k=0).code == "vllm.needs_top_k"


@both_routes
def test_processed_figures_are_said_to_be_so_even_without_masks(serve, ask, route):
    serve(*route, PROCESSED)
    step = ask(model(), "Hello", top_k=2)
    assert notices(step) == ["vllm.processed"] and step.one("model_info").architecture["scores"] == "processed_logprobs"
    assert [other.probability for other in step.all("token")[0].top] == pytest.approx([2 / 3, 1 / 3])


@both_routes
@pytest.mark.parametrize("mode", ["raw_logits", "processed_logits"])
def test_logits_are_not_shown_as_probabilities(serve, ask, route, mode):
    serve(*route, f"--logprobs-mode={mode}")
    step = ask(model(), "Hello")
    assert notices(step) == ["vllm.logits"]
    assert {(token.probability, token.top, token.rank) for token in step.all("token")} == {(None, (), 1)}


def test_a_server_that_was_started_again_is_looked_at_again(serve, ask, qwen):
    mock = serve(script=[END, END])
    assert not notices(ask(model(), "Hello"))
    mock.restart(str(qwen.folder), "--served-model-name=served", "--max-model-len=300", *MASKS)
    step = ask(model(), "Hello")
    assert notices(step) == ["vllm.processed"] and step.one("model_info").window == 300
    mock.restart("other/weights", "--served-model-name=served")
    assert failure(ask, model(), "Hello").code == "vllm.other_weights"


@both_routes
@pytest.mark.parametrize(
    ("level", "passes", "counts", "kept_at", "turned_down_at"),
    [
        ("detailed", [(2, 2), (0, 2), (1, 2)], (6, 3), (1, 2, 5), (4, 6)),
        ("detailed", [(1, 3), (1, 3), (3, 3)], (9, 5), (1, 3, 5, 6), (2, 4)),  # the stop is among the last guesses
        ("detailed", [(0, 0), (2, 2), (1, 2)], (4, 3), (), ()),  # a pass without a draft is not listed
        ("detailed", [(0, 0), (2, 2), (2, 2)], (4, 4), (), ()),  # both, so that the totals agree by chance
        ("detailed", [], (0, 0), (), ()),
        ("summary", [(2, 2), (0, 2), (1, 2)], (6, 3), (), ()),
    ],
)
def test_drafts_are_counted_and_placed_only_where_that_is_certain(
    serve, ask, route, level, passes, counts, kept_at, turned_down_at
):
    serve(*route, *DRAFTS, level, script=[f"abcdef{END}"]).passes = passes
    step = ask(model(), "Hello")
    end = step.one("model_end")
    assert (end.drafted, end.drafts_kept, end.kept_at, end.turned_down_at) == (*counts, kept_at, turned_down_at)
    assert step.one("parsed").reply == "abcdef"


def test_the_speculation_setting_is_said_to_have_no_effect(serve, ask):
    serve()
    assert notices(ask(model(speculation="lookup"), "Hello")) == ["vllm.own_speculation"]


def with_pictures(served, count=2):
    media = tuple(Media(f"{number}.png", "image/png", str(number)) for number in range(count))
    request = ModelRequest((), [UserMessage("Look", media)], load_media=lambda _: picture())

    async def collect():
        assert "image" in served.input_modalities  # asked on the loop's thread, as a turn does
        return {event.type: event async for event in served.stream(request)}

    return asyncio.run(collect())


@pytest.mark.parametrize(("name", "end", "bounds"), [("qwen3_5_nothink", END, 2), ("gemma4_v5", "<turn|>", 0)])
def test_media_goes_with_its_placeholders_and_is_counted_as_the_server_expanded_it(serve, members, name, end, bounds):
    mock = serve(SCALE_OUT, folder=members(name, media=True).folder, script=[end])
    events = with_pictures(model())
    assert events["context"].media_tokens == 2 * (7 + bounds)
    assert events["model_end"].usage.input_tokens == len(mock.requests[0][1]["token_ids"]) + 2 * 6


def test_media_is_refused_by_a_server_that_lacks_the_flag(serve):
    mock = serve()
    with pytest.raises(GlasshoundError, match="--enable-scale-out"):
        with_pictures(model())
    assert not mock.requests


def test_media_that_overfills_the_window(serve):
    serve(SCALE_OUT, "--max-model-len=300")
    with pytest.raises(ContextOverflowError, match="maximum model length") as caught:
        with_pictures(model(), count=18)  # they fit until they are expanded
    assert caught.value.window == 300


@both_routes
def test_a_window_that_has_shrunk_since_the_last_turn_is_full(serve, ask, route):
    mock = serve(*route, script=[END, END])
    ask(model(), "Hello")
    mock.window = 100
    assert failure(ask, model(), "long " * 50, kind=ContextOverflowError).window == 100


@both_routes
@pytest.mark.parametrize("most_allowed", [1024, 1], ids=["all", "the likeliest"])
def test_the_grammar_keeps_a_call_valid(serve, ask, qwen, route, most_allowed, monkeypatch):
    monkeypatch.setattr(backend, "MAX_ALLOWED_IDS", most_allowed)
    opening, rest = (
        "<tool_call>\n<function=re",
        f"d>\n<parameter=path>\nx\n</parameter>\n</function>\n</tool_call>{END}",
    )
    mock = serve(*route, *DRAFTS, "detailed", script=[f"{opening}_d>{END}", "_", rest])  # `a` is third after `_`
    step = ask(model(), "Read x", tools=[READ], temperature=0, max_new_tokens=99)

    assert [(call.name, call.arguments) for call in step.one("parsed").calls] == [("read", {"path": "x"})]
    assert [(t.text, t.rank, t.probability) for t in step.all("token") if t.forced] == [("a", 3, pytest.approx(0.1))]
    first, _, last = (body.get("token_ids") or body["prompt"] for _, body in mock.requests)
    assert last == first + spelt(qwen.folder, f"{opening}a")
    assert step.one("model_end").drafted is None and len(step.all("context")) == 1


def test_without_the_grammar_a_call_is_as_the_server_wrote_it(serve, ask):
    serve(script=[f"<tool_call>\n<function=re_d>\n</function>\n</tool_call>{END}"])
    assert ask(model(grammar=False), "Read", tools=[READ], max_new_tokens=99).one("parsed").calls[0].name == "re_d"


@pytest.mark.parametrize("sent", [0, 2], ids=["in the prefill", "between tokens"])
def test_stop_closes_the_request(serve, ask, sent):
    mock = serve(script=[f"abcdef{END}", f"Hi{END}"])
    mock.hold_after = sent

    async def stopped():
        async def listen():
            async with aclosing(model().stream(ModelRequest((), [UserMessage("Hello")], (), Sampling()))) as events:
                return [event async for event in events]

        turn = asyncio.create_task(listen())
        assert await asyncio.to_thread(mock.held.wait, 60)
        turn.cancel()

    asyncio.run(stopped())
    assert mock.let_go.wait(30)
    mock.hold_after = None
    assert ask(model(), "Hello").one("parsed").reply == "Hi"


@both_routes
@pytest.mark.parametrize(
    ("fault", "code"),
    [
        ({"ending": "error"}, "models.server_fault"),
        ({"ending": "abort"}, "models.cut"),
        ({"drop_after": 1}, "models.connection_lost"),
    ],
)
def test_an_answer_that_breaks_off_may_be_tried_again(serve, ask, route, fault, code):
    vars(serve(*route, script=["abc"])).update(fault)
    assert failure(ask, model(), "Hello", kind=RetryableError).code == code


@pytest.mark.parametrize("typed", [" {url}/ ", "{url}/v1", "{url}/V1/\r\n", '"{url}/v1/completions"', "{address}"])
def test_the_address_and_the_key_as_people_type_them(serve, ask, monkeypatch, typed):
    mock = serve(key=KEY)
    monkeypatch.setenv("VLLM_URL", typed.format(url=mock.url, address=mock.url.removeprefix("http://")))
    monkeypatch.setenv("VLLM_API_KEY", f" '{KEY}'\n")
    assert ask(model(" Served "), "Hello").one("model_info").architecture["server"] == mock.url


@pytest.mark.parametrize(
    ("variable", "value", "code"),
    [
        ("VLLM_URL", " ", "vllm.no_url"),
        ("VLLM_URL", "http://", "models.bad_url"),
        ("VLLM_URL", "{url}/elsewhere", "vllm.not_vllm"),
        ("VLLM_API_KEY", "", "vllm.key_needed"),
        ("VLLM_API_KEY", "sk-another-key", "vllm.key_refused"),
        ("VLLM_API_KEY", "sk-“curly”", "models.bad_key"),
    ],
)
def test_a_bad_address_or_key_is_named(serve, ask, monkeypatch, variable, value, code):
    monkeypatch.setenv(variable, value.format(url=(mock := serve(key=KEY)).url))
    error = failure(ask, model(), "Hello")
    assert error.code == code and "VLLM_" in str(error) and not mock.requests


def test_a_server_that_is_down(serve, ask, monkeypatch):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        monkeypatch.setenv("VLLM_URL", f"http://me:secret-word@127.0.0.1:{deaf.getsockname()[1]}")
        error = failure(ask, model(), "Hello")
    assert error.code == "vllm.down" and "127.0.0.1" in str(error) and "secret-word" not in str(error)


@pytest.mark.parametrize("reply", [(200, "<html>Hello</html>"), (404, "No"), (200, '{"data":[{"id":"served"}]}')])
def test_a_server_of_another_kind(serve, ask, reply):
    serve().refusal = reply
    assert failure(ask, model(), "Hello").code == "vllm.not_vllm"


def test_a_wrong_name_lists_what_is_served(serve, ask):
    serve()
    assert str(failure(ask, model("other"), "Hello")).endswith("write one that it does: served.")


def test_a_folder_of_the_servers_machine_needs_a_checkpoint_here_and_no_weights(serve, ask, qwen, tmp_path):
    mock = serve(root=str(tmp_path / "elsewhere"))
    assert "vllm:served=CHECKPOINT" in str(failure(ask, model(), "Hello"))
    copy = shutil.copytree(qwen.folder, tmp_path / "copy", ignore=shutil.ignore_patterns("*.safetensors"))
    assert ask(model(f"served = {copy}"), "Hello").one("parsed").reply == "Hi" and len(mock.requests) == 1


@pytest.mark.parametrize("name", ["served", "smollm2"], ids=["by the served name", "by the menu's"])
def test_the_tokenizer_comes_from_the_hub_without_the_weights(serve, rig, tiny, name):
    mock = serve("--max-model-len=50000", folder=tiny, root="HuggingFaceTB/SmolLM2-1.7B-Instruct")
    with closing(Hub(tiny)) as hub:
        rig.env |= hub.env | {"VLLM_URL": mock.url}
        assert rig.cli("-p", "Hello", "-m", f"vllm:{name}").stdout.strip() == "Hi"
    assert set(hub.asked) == {"config.json", "tokenizer.json"}


def test_an_adapter_has_the_tokenizer_and_the_window_of_its_parent(serve, ask):
    mock = serve("--max-model-len=400")
    mock.cards.append({"id": "tuned", "root": "/adapters/tuned", "parent": "served"})
    assert ask(model("tuned"), "Hello").one("model_info").window == 400 and mock.requests[0][1]["model"] == "tuned"


@pytest.mark.parametrize(("window", "lean"), [(400, True), (50_000, False)])
def test_the_servers_window_chooses_the_tools_before_the_first_request(serve, window, lean):
    serve(f"--max-model-len={window}")
    served = model()
    assert not served.profile.lean
    asyncio.run(served.prepare(lambda event: None))
    assert (served.window, served.profile.lean) == (window, lean)


def test_a_whole_turn_with_a_call_and_the_key_never_reaches_the_journal(serve, rig):
    call = "<tool_call>\n<function=read_file>\n<parameter=file_path>\nkey.txt\n</parameter>\n</function>\n</tool_call>"
    mock = serve(SCALE_OUT, "--max-model-len=50000", key=KEY, script=[call + END, f"Done.{END}"])
    rig.env |= {"VLLM_URL": mock.url, "VLLM_API_KEY": KEY}
    rig.write("key.txt", f"It is {KEY}")
    done = rig.cli("-p", "Read it", "-m", "vllm:served", "--yes", "--json")
    events = {event["type"]: event for event in lines(done.stdout)}
    assert events["run_end"]["reply"] == "Done." and "It is [masked key]" in events["tool_result"]["observation"]
    first, second = (body["token_ids"] for _, body in mock.requests)
    assert second[: len(first)] == first

    mock.refusal = (400, json.dumps({"error": {"message": f"Bad header: Bearer {KEY}"}}))
    failed = rig.cli("-p", "Again", "-m", "vllm:served")
    assert failed.returncode and "Bad header" in failed.stderr
    stored = b"".join(file.read_bytes() for file in rig.home.rglob("*") if file.is_file())
    assert b"Bad header" in stored and KEY.encode() not in stored + (done.stdout + failed.stderr).encode()


def test_neither_backend_needs_torch_or_transformers(serve):
    serve(SCALE_OUT, "--max-model-len=50000")
    program = """
import sys
sys.modules.update(torch=None, transformers=None)
import glasshound.models.local.backends.vllm.docker
from glasshound.ui.cli.main import main
sys.argv[1:] = ["-p", "Hello", "-m", "vllm:served"]
main()
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, stdin=subprocess.DEVNULL)
    assert done.stdout.strip() == "Hi", done.stderr
