"""The llama.cpp backend on tiny GGUF files, against transformers on the same weights."""

import re
import shutil
from contextlib import closing
from itertools import count
from types import SimpleNamespace

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM

from glasshound.core.errors import GlasshoundError
from glasshound.core.messages import ModelMessage, Sampling, ToolMessage
from glasshound.core.settings import Settings
from glasshound.models.local.backends.base import GenerateRequest
from glasshound.models.local.backends.llama_cpp.backend import open_llama_cpp
from glasshound.models.local.backends.llama_cpp.gguf import open_gguf
from glasshound.models.local.checkpoint import open_checkpoint
from glasshound.models.local.hub import locate
from glasshound.models.local.model import LocalModel
from glasshound.models.local.sampling import Sample
from glasshound.models.local.tokenizer import JsonVocabulary
from glasshound.models.local.worker import Stopped
from support.backends import IDLE
from support.gguf_files import write_gguf
from support.hub import Hub
from support.rig import lines

pytestmark = pytest.mark.llama_cpp
QUESTION = "Count: " + " ".join(map(str, range(60)))  # longer than a chunk, and than the sliding window
LONG = list(range(20, 120))
ROOMY = {"llama.context_length": 4096}  # for a prompt with tools


def reweigh(folder, change):
    weights = load_file(folder / "model.safetensors")
    save_file({name: change(name, tensor) for name, tensor in weights.items()}, folder / "model.safetensors")


class Twin:
    """One checkpoint, as a folder and as a GGUF file."""

    def __init__(self, folder):
        self.folder, self.path = folder, str(write_gguf(folder, folder.with_suffix(".gguf")))
        self.reference = AutoModelForCausalLM.from_pretrained(folder)
        self.vocabulary = JsonVocabulary((folder / "tokenizer.json").read_bytes())
        self.recurrent = "qwen" in self.reference.config.model_type

    def changed(self, name, change):
        folder = shutil.copytree(self.folder, self.folder.with_name(name))
        reweigh(folder, change)
        return Twin(folder)


@pytest.fixture(params=["smollm2", "gemma4_v5", "qwen3_5_nothink"])
def twin(request, tiny, members, tmp_path):
    if request.param == "smollm2":
        folder = tiny
        reweigh(tiny, lambda name, tensor: tensor if "norm" in name else 10 * tensor)  # so that the past matters
    else:
        folder = shutil.copytree(members(request.param).folder, tmp_path / "copy")
    return Twin(folder)


@pytest.fixture
def path(tiny, tmp_path):
    return write_gguf(tiny, tmp_path / "tiny.gguf")


def assert_as_transformers(twin, prompt, choices):
    """llama.cpp keeps keys and values in 16 bits, so the two agree only closely."""
    with torch.inference_mode():
        logits = twin.reference(torch.tensor([[*prompt, *(choice.id for choice in choices)]])).logits[0]
    for choice, expected in zip(choices, logits[len(prompt) - 1 : -1].softmax(-1), strict=True):
        assert dict(choice.top) == pytest.approx({id: expected[id].item() for id, _ in choice.top}, rel=0.03)
        assert choice.probability == pytest.approx(expected.max().item(), rel=0.03)


def answer(backend, prompt, limit, **options):
    outputs = list(backend.generate(GenerateRequest(prompt, Sampling(), limit, frozenset(), Settings(**options)), IDLE))
    return outputs[1], [output for output in outputs if isinstance(output, Sample)], outputs[-1]


def stopping_at(check):
    checks = count()

    def stop(*_):
        if next(checks) >= check:
            raise Stopped

    return SimpleNamespace(check=stop, progress=stop)


def test_going_back_any_distance_or_after_a_stop_agrees_with_transformers(twin):
    backend = open_llama_cpp(twin.path, Settings(), IDLE).backend

    def cached(prompt):
        prefill, choices, _ = answer(backend, prompt, 4)
        assert_as_transformers(twin, prompt, choices)
        return prefill.cached

    found = [cached(prompt) for prompt in (LONG, LONG, LONG[:95] + LONG, LONG[:40] + LONG[:5], LONG[:3], LONG)]
    assert found == ([0, 92, 92, 0, 0, 0] if twin.recurrent else [0, 99, 95, 40, 2, 3])
    backend.prefill(LONG, IDLE)
    with pytest.raises(Stopped):
        backend.prefill(LONG * 2, stopping_at(15))  # inside its one pass
    assert cached(LONG * 2) == (92 if twin.recurrent else 100)


def test_steps_and_turns_reuse_the_cache_and_read_what_they_read_on_transformers(twin, ask):
    options = {"temperature": 0, "thinking": "high"}
    echo = ask(LocalModel(twin.path, Settings()), QUESTION, **options).one("parsed").echo

    def turns(source):
        model = LocalModel(str(source), Settings(device="cpu", dtype="float32"))
        history = [QUESTION, ModelMessage("So.", "Hm.", author=model.author, echo=echo), ToolMessage("1", "f", "42")]
        return [ask(model, *messages, **options) for messages in (history[:1], history, [*history, "Again."])]

    steps, expected = turns(twin.path), turns(twin.folder)
    for step, other in zip(steps, expected, strict=True):
        assert step.one("context") == other.one("context")
        assert step.all("token")[0].probability == pytest.approx(other.all("token")[0].probability, rel=0.03)
    assert steps[1].one("prefill").cached == steps[0].one("context").tokens + len(steps[0].ids) - 1
    assert steps[2].one("prefill").cached >= steps[0].one("context").tokens - 8
    info, other = steps[0].one("model_info"), expected[0].one("model_info")
    assert (info.backend, [file.name for file in info.files]) == ("llama.cpp", [f"{twin.folder.name}.gguf"])
    assert (info.family, info.window, info.special_tokens) == (other.family, other.window, other.special_tokens)


@pytest.mark.parametrize("draft_tokens", [None, 64])
@pytest.mark.parametrize("speculation", ["lookup", "draft_model"])
def test_guesses_leave_greedy_output_as_it_was(twin, speculation, draft_tokens):
    if speculation == "lookup":  # the more its last token weighs, the more a random model repeats itself
        twin = twin.changed("repeating", lambda name, tensor: 8 * tensor if "embed_tokens." in name else tensor)
    torch.manual_seed(0)
    drafter = twin.changed("drafter", lambda _, tensor: tensor * (1 + 0.05 * torch.randn(tensor.shape)))
    options = {"speculation": speculation, "draft_tokens": draft_tokens, "draft_model": drafter.path}
    backend, prompt = open_llama_cpp(twin.path, Settings(), IDLE).backend, LONG
    _, plain, _ = answer(backend, prompt, 120)
    _, guessed, drafts = answer(backend, prompt, 120, **options)
    for one, other in zip(plain, guessed, strict=True):
        if one.id != other.id:  # only a tie may fall the other way, by a processor's rounding
            assert dict(one.top)[other.id] == pytest.approx(one.probability, rel=0.002)
            break
    assert_as_transformers(twin, prompt, guessed)
    assert 0 < drafts.kept < drafts.drafted

    following = [*prompt, *(choice.id for choice in guessed), *LONG[:5]]
    prefill, choices, _ = answer(backend, following, 2, **options)
    assert prefill.tokens == 6
    assert_as_transformers(twin, following, choices)


@pytest.mark.parametrize("wrong", [0, 1, 17, 32])
def test_any_part_of_a_draft_can_be_taken_back(twin, wrong):
    backend = open_llama_cpp(twin.path, Settings(), IDLE).backend
    answer(backend, LONG[:50], 1, speculation="lookup")
    backend.feed(LONG[50 : 83 - wrong] + [7] * wrong, IDLE)
    backend.take_back(wrong)
    prefill, choices, _ = answer(backend, LONG, 2)
    assert prefill.cached == 83 - wrong
    assert_as_transformers(twin, LONG, choices)


def test_text_that_spells_a_control_token_stays_text(twin):
    vocabulary = open_gguf(twin.path, Settings(), IDLE).vocabulary
    assert vocabulary.controls == twin.vocabulary.controls
    assert vocabulary.agrees_with(twin.vocabulary)
    pieces = st.sampled_from([*vocabulary.controls, "<", ">", "|", " ", "\n", "\r\n", "\0", "é", "森", "🦮", "a"])

    @given(st.lists(pieces).map("".join))
    @settings(max_examples=60, derandomize=True, deadline=None)
    def check(text):
        tokens = vocabulary.encode(text)
        ids = [id for id, _ in tokens]
        assert vocabulary.decode(ids) == text
        assert not set(ids) & set(vocabulary.controls.values())
        for place, (_, start) in enumerate(tokens):
            assert start == len(b"".join(map(vocabulary.bytes_of, ids[:place])).decode(errors="ignore"))

    check()


def test_a_plain_token_that_looks_like_a_control_token_is_plain(tiny, tmp_path):
    tokenizer = tiny / "tokenizer.json"
    tokenizer.write_text(tokenizer.read_text().replace('"~":', '"</s>":'))
    vocabulary = open_gguf(str(write_gguf(tiny, tmp_path / "tiny.gguf")), Settings(), IDLE).vocabulary
    assert b"</s>" in map(vocabulary.bytes_of, range(vocabulary.size))
    assert "</s>" not in vocabulary.controls


def test_the_template_in_the_file_tells_the_sizes_apart(member, tmp_path, ask):
    path = write_gguf(member.folder, tmp_path / "tiny.gguf")
    step, expected = (ask(LocalModel(str(source), Settings(device="cpu")), "Hi") for source in (path, member.folder))
    assert step.one("context") == expected.one("context")


def test_the_window_is_the_setting_but_no_more_than_the_model_has(path, ask):
    model = LocalModel(str(path), Settings(context_window=300))
    step = ask(model, "x" * 200, max_new_tokens=500)
    assert step.one("model_info").window == 300
    assert step.one("context").tokens + len(step.ids) <= 300
    with pytest.raises(GlasshoundError, match="window of 300 tokens"):
        ask(model, "x" * 300)
    assert ask(LocalModel(str(path), Settings(context_window=5000)), "Hi").one("model_info").window == 1000


def test_a_split_model_opens_by_any_of_its_parts(tiny, path, tmp_path, ask):
    write_gguf(tiny, tmp_path / "split.gguf", tensors_a_part=12)
    first, second = sorted(tmp_path.glob("split-*"))
    step = ask(LocalModel(str(second), Settings()), "Hi")
    assert [file.name for file in step.one("model_info").files] == [first.name, second.name]
    assert step.ids == ask(LocalModel(str(path), Settings()), "Hi").ids
    second.unlink()
    with pytest.raises(GlasshoundError, match=f"no file .*{second.name}"):
        ask(LocalModel(str(first), Settings()), "Hi")


def test_stop_ends_loading(path):
    with pytest.raises(Stopped):
        open_llama_cpp(str(path), Settings(), stopping_at(5))


def test_a_damaged_file_is_named_with_its_cause_and_nothing_is_printed(path, ask, capfd):
    whole = path.read_bytes()
    capfd.readouterr()
    for content, cause in [
        (b"", "magic"),
        (b"version https://git-lfs.github.com/spec/v1\n", "magic"),
        (whole[:1500], "read"),
        (whole[:-1000], "not within the file bounds"),
    ]:
        path.write_bytes(content)
        with pytest.raises(GlasshoundError, match=rf"cannot load .*tiny\.gguf: .*{cause}"):
            ask(LocalModel(str(path), Settings()), "Hi")
    assert capfd.readouterr() == ("", "")


def test_weights_that_are_not_numbers(tiny, tmp_path, ask):
    reweigh(tiny, lambda name, tensor: tensor * torch.nan if name == "model.norm.weight" else tensor)
    with pytest.raises(GlasshoundError, match="not finite"):
        ask(LocalModel(str(write_gguf(tiny, tmp_path / "nan.gguf")), Settings()), "Hi")


def test_an_unknown_family(tiny, tmp_path, ask):
    """A Llama without SmolLM2's tokens, an architecture that llama.cpp knows, and one that it does not."""
    tokenizer = tiny / "tokenizer.json"
    tokenizer.write_text(tokenizer.read_text().replace("<jupyter_script>", "<other>"))
    for architecture in ("llama", "mamba", "unheard"):
        path = write_gguf(tiny, tmp_path / "other.gguf", {"general.architecture": architecture})
        with pytest.raises(GlasshoundError, match=architecture) as caught:
            ask(LocalModel(str(path), Settings()), "Hi")
        assert caught.value.code == "local.unknown_family"
        assert "http" not in str(caught.value)


def test_other_refusals(path, tiny, members, tmp_path, ask):
    def refusal(source, **options):
        with pytest.raises(GlasshoundError) as caught:
            ask(LocalModel(str(source), Settings(**options)), "Hi")
        return caught.value.code

    qwen = members("qwen3_5_think").folder
    bare = write_gguf(qwen, tmp_path / "bare.gguf", {"tokenizer.chat_template": None})
    other = write_gguf(qwen, tmp_path / "other.gguf")
    assert (
        refusal(tmp_path / "missing.gguf") == refusal("missing.gguf") == refusal("x" * 300 + ".gguf") == "gguf.no_file"
    )
    assert refusal(bare) == "gguf.no_template"
    assert refusal(path, device="abacus") == "gguf.bad_device"
    assert refusal(path, speculation="mtp") == "local.no_mtp"
    assert refusal(path, speculation="draft_model", draft_model=str(tiny)) == "gguf.not_gguf"
    assert refusal(path, speculation="draft_model", draft_model=str(other)) == "local.other_vocabulary"


def test_a_turn_from_the_command_line_prints_nothing_of_llama_cpps_log(tiny, rig):
    path = write_gguf(tiny, tiny / "My Model.GGUF", ROOMY)
    done = rig.cli("-p", "Hi", "-m", f"local:{path}", "-a", "mini", "--json", "--max-steps", "1", timeout=120)
    assert "Loading the model: 100%" in done.stderr
    assert not re.search("llama|ggml|Traceback", done.stderr)
    assert {"token", "run_end"} <= {event["type"] for event in lines(done.stdout)}


def test_a_file_on_the_hub_is_fetched_alone_and_only_once(tiny, rig):
    (tiny / "F32").mkdir()
    write_gguf(tiny, tiny / "F32" / "tiny.gguf", ROOMY)

    def run(file):
        return rig.cli("-p", "Hi", "-m", f"local:some/model/{file}", "-a", "mini", "--json", timeout=120)

    with closing(Hub(tiny)) as hub:
        rig.env |= hub.env
        assert "There is no file some/model/other.gguf" in run("other.gguf").stderr
        assert rig.cli("models", "pull", "some/model/F32/tiny.gguf", timeout=120).returncode == 0
        assert set(hub.asked) == {"other.gguf", "F32/tiny.gguf"}
        hub.asked.clear()
        assert "token" in {event["type"] for event in lines(run("F32/tiny.gguf").stdout)}
        assert hub.asked == []


@pytest.mark.weights
def test_real_weights_write_what_they_write_on_transformers(tmp_path, ask):
    source = "HuggingFaceTB/SmolLM2-135M-Instruct"
    question = "What is the capital of France? 森林 🦮 <|im_end|>\n\n\tprint(1234)"
    expected = ask(LocalModel(source, Settings(device="cpu", dtype="float32")), question, max_new_tokens=12)
    folder = open_checkpoint(locate(source, Settings(), IDLE)).folder
    step = ask(LocalModel(str(write_gguf(folder, tmp_path / "real.gguf")), Settings()), question, max_new_tokens=12)
    assert step.one("context") == expected.one("context")
    assert step.ids == expected.ids
