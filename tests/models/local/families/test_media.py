"""Media on tiny random Gemma 4 and Qwen3.5 checkpoints, against transformers' own processors and `generate`."""

import asyncio
import hashlib
import io
import json
import multiprocessing
import re
import shutil
import sys
import wave
from itertools import count
from types import SimpleNamespace
from unittest.mock import patch

import av
import numpy as np
import pytest
import torch
import transformers
from PIL import Image
from transformers.models.qwen3_vl.video_processing_qwen3_vl import Qwen3VLVideoProcessor

from glasshound.core.errors import GlasshoundError
from glasshound.core.messages import Media, ModelMessage, Sampling, ToolCallRequest, ToolMessage, UserMessage
from glasshound.core.settings import Settings
from glasshound.engine.options import SessionOptions
from glasshound.engine.session import Session
from glasshound.journal.store import Journal
from glasshound.models.base import ContextOverflowError, ModelRequest
from glasshound.models.local.backends.base import Expanded
from glasshound.models.local.backends.transformers.load import open_transformers
from glasshound.models.local.model import LocalModel
from glasshound.models.local.runner import Runner
from glasshound.models.local.worker import Stopped
from support.backends import IDLE
from support.driving import of, play
from support.media import picture, sound, video

pytestmark = pytest.mark.torch
with patch("builtins.tvF", create=True):  # an annotation there names torchvision
    from transformers.models.gemma4.video_processing_gemma4 import Gemma4VideoProcessor

GEMMA, QWEN = "gemma4_v5", "qwen3_5_nothink"
CPU = {"device": "cpu", "dtype": "float32"}
FILES = {}


def media(name, media_type, data):
    FILES[digest := hashlib.sha256(data).hexdigest()[:32]] = data
    return Media(name, media_type, digest)


PHOTO, TWIN = (media("photo.png", "image/png", picture(seed, (192, 128))) for seed in (1, 2))
TONE = media("tone.wav", "audio/wav", sound(1.3))
# transformers cannot resize a video without torchvision, so each has the size that its processor would choose.
WIDE, CLIP = (media("clip.mp4", "video/mp4", video(size=size)) for size in ((480, 336), (96, 64)))
CASES = [
    *((GEMMA, files) for files in ([PHOTO], [TONE], [WIDE], [WIDE, WIDE, TONE, PHOTO, TWIN])),
    *((QWEN, files) for files in ([PHOTO], [CLIP], [CLIP, CLIP, PHOTO, TWIN])),
]
each_case = pytest.mark.parametrize(
    ("name", "files"), CASES, ids=[f"{name}-{'+'.join(file.kind for file in files)}" for name, files in CASES]
)
each_family = pytest.mark.parametrize("name", [GEMMA, QWEN])


@pytest.fixture
def member(members, name):
    return members(name, media=True)


@pytest.fixture
def folder(member, tmp_path):
    """A copy, so that no other test's cache is at hand."""
    return shutil.copytree(member.folder, tmp_path / "copy")


@pytest.fixture
def step(folder, ask):
    def run(*messages, **settings):
        model = LocalModel(str(folder), Settings(**CPU, **settings))
        return ask(model, *messages, files=FILES.get, temperature=0, max_new_tokens=12)

    return run


class Reference:
    """The text and the tensors that transformers' processors make. Only as a whole do they need torchvision."""

    def __init__(self, member, text, files):
        self.member, self.inputs, self.runs = member, {}, {}
        gemma, folder = member.family.key == "gemma4", member.folder
        bounds = {"boi_token": "<|image>", "eoi_token": "<image|>", "boa_token": "<|audio>", "eoa_token": "<audio|>"}
        bounds |= {"vision_start_token": "<|vision_start|>", "vision_end_token": "<|vision_end|>"}
        tokens = {f"{kind}_token": f"<|{kind}{'' if gemma else '_pad'}|>" for kind in ("image", "audio", "video")}
        images = transformers.Gemma4ImageProcessorPil if gemma else transformers.Qwen2VLImageProcessorPil
        videos = (Gemma4VideoProcessor if gemma else Qwen3VLVideoProcessor).from_pretrained(folder)
        processor = object.__new__(transformers.Gemma4Processor if gemma else transformers.Qwen3VLProcessor)
        vars(processor).update(bounds | tokens, image_processor=images.from_pretrained(folder), video_processor=videos)
        for kind in {file.kind for file in files}:
            data = [FILES[file.digest] for file in files if file.kind == kind]
            made = getattr(self, kind)(processor, data)
            self.runs[kind] = [getattr(processor, f"replace_{kind}_token")(made, n) for n in range(len(data))]
            self.inputs |= {key: value for key, value in made.items() if not re.match("num_soft|video_meta", key)}
        waiting = {kind: iter(runs) for kind, runs in self.runs.items()}
        slot = r"<\|vision_start\|><\|(video)_pad\|><\|vision_end\|>|<\|(image|audio|video)(?:_pad)?\|>"
        self.text = re.sub(slot, lambda found: next(waiting[found[1] or found[2]]), text)

    def image(self, processor, data):
        return processor.image_processor([Image.open(io.BytesIO(one)) for one in data], return_tensors="pt")

    def audio(self, processor, data):
        waves = [np.frombuffer(wave.open(io.BytesIO(one)).readframes(10**9), np.int16) / 32768 for one in data]  # noqa: SIM115
        return transformers.Gemma4AudioFeatureExtractor()(waves, return_tensors="pt")

    def video(self, processor, data):
        videos = [np.stack([f.to_rgb().to_ndarray() for f in av.open(io.BytesIO(one)).decode()]) for one in data]
        about = [{"total_num_frames": len(frames), "fps": 4} for frames in videos]
        plain = {"do_resize": False, "do_convert_rgb": False, "do_normalize": False, "return_tensors": "pt"}
        made = processor.video_processor(videos, video_metadata=about, return_metadata=True, **plain)
        mean, deviation = processor.video_processor.image_mean[0], processor.video_processor.image_std[0]
        made["pixel_values_videos"] = (made["pixel_values_videos"] - mean) / deviation
        return made

    def check(self, tokens, ids=None):
        model, batch = self.member.reference, torch.tensor([ids or self.member.tokenizer.encode(self.text).ids])
        types = sum(
            number * (batch == getattr(model.config, f"{kind}_token_id", -1))
            for number, kind in enumerate(("image", "video", "audio"), 1)
        )
        options = {"do_sample": False, "eos_token_id": None, "output_logits": True, "return_dict_in_generate": True}
        options |= {"attention_mask": torch.ones_like(batch), "mm_token_type_ids": types}
        expected = model.generate(batch, max_new_tokens=len(tokens), **self.inputs, **options)
        assert [token.id for token in tokens] == expected.sequences[0, batch.shape[1] :].tolist()
        for token, logits in zip(tokens, expected.logits, strict=True):
            best = logits[0].softmax(-1).topk(5).values.tolist()
            assert [other.probability for other in token.top] == pytest.approx(best, rel=1e-3)


def reference_for(member, messages):
    files = [file for message in messages for file in getattr(message, "media", ())]
    return Reference(member, member.templated(ModelRequest((), messages, (), Sampling())), files)


@each_case
def test_the_prompt_and_the_output_equal_those_of_transformers(member, step, files):
    messages = [UserMessage("What is here?", tuple(files))]
    done, reference = step(*messages), reference_for(member, messages)
    context = done.one("context")
    assert context.text == reference.text
    reference.check(done.all("token"))

    assert [(run.kind, run.name) for run in context.media] == [(file.kind, file.name) for file in files]
    for run in context.media:
        text, expected = context.text[run.start : run.end], reference.runs[run.kind].pop(0)
        assert text in (expected, f"<|vision_start|>{expected}<|vision_end|>")
        assert run.tokens == len(member.tokenizer.encode(text).ids)
    shares = {share.source: share.tokens for share in context.shares}
    assert context.media_tokens == sum(tokens for source, tokens in shares.items() if source.startswith("media:"))
    assert context.media_tokens == sum(run.tokens for run in context.media)
    assert sum(shares.values()) == context.tokens == done.one("model_end").usage.input_tokens


@each_family
def test_a_tool_s_picture_prefills_alone_and_equals_a_cold_run(member, step):
    messages = [UserMessage("Compare.", (PHOTO,)), ModelMessage(calls=(ToolCallRequest("1", "look", {}),))]
    messages += [ToolMessage("1", "look", "Here.", media=(TWIN,))]
    first, second = step(messages[0]), step(*messages)
    reference = reference_for(member, messages)
    assert second.one("context").text == reference.text
    reference.check(second.all("token"))
    assert second.one("prefill").cached >= first.one("context").tokens - 8


@each_family
def test_a_later_step_prefills_only_its_new_tokens(member, step):
    question = UserMessage("Look.", (PHOTO,))
    first = step(question)
    parsed, reference = first.one("parsed"), reference_for(member, [question])
    second = step(question, ModelMessage(author=parsed.author, echo=parsed.echo), ToolMessage("1", "f", "42"))
    assert second.one("prefill").cached == first.one("context").tokens + len(first.ids) - 1
    read = member.tokenizer.encode(reference.text).ids + parsed.echo["ids"]
    added = second.one("context").text.removeprefix(member.vocabulary.decode(read))
    reference.check(second.all("token"), read + member.tokenizer.encode(added).ids)


@each_family
def test_the_cache_tells_two_pictures_of_one_size_apart(member, step):
    one, other = (step(UserMessage("Look.", (file,))) for file in (PHOTO, TWIN))
    assert one.one("context") == other.one("context")
    assert one.all("token")[0].probability != pytest.approx(other.all("token")[0].probability, rel=1e-2)
    reference_for(member, [UserMessage("Look.", (TWIN,))]).check(other.all("token"))
    reference_for(member, [UserMessage("Only text.")]).check(step("Only text.").all("token"))


@each_family
def test_a_placeholder_that_is_typed_or_that_the_model_wrote_takes_no_file(member, step, folder):
    placeholder = member.family.modalities["image"].placeholder
    stray = ModelMessage(author=f"local:{folder}", echo={"ids": [member.vocabulary.controls[placeholder]]})
    context = step(placeholder, stray, ToolMessage("1", "look", "Here.", media=(PHOTO,))).one("context")
    (run,) = context.media
    assert run.start > context.text.index("Here.") and context.text[: run.start].count(placeholder) == 1


@each_family
def test_a_stop_inside_the_encoder_or_after_it_leaves_the_cache_sound(member, folder):
    runner, messages = open_transformers(str(folder), Settings(**CPU), IDLE), [UserMessage("Look.", (PHOTO, TWIN))]
    request = ModelRequest((), messages, (), Sampling(temperature=0, max_new_tokens=4), FILES.get)
    for stop_at in count():
        checks = count()

        def check(checks=checks, stop_at=stop_at):
            if next(checks) == stop_at:
                raise Stopped

        try:
            events = list(runner.step(request, "", Settings(), SimpleNamespace(check=check, progress=IDLE.progress)))
            break
        except Stopped:
            continue
    assert stop_at > 2
    reference_for(member, messages).check(of(events, "token"))


@each_family
def test_media_that_overfills_the_window_is_refused(folder, step):
    config = json.loads((folder / "config.json").read_text())
    config["text_config"]["max_position_embeddings"] = 100
    (folder / "config.json").write_text(json.dumps(config))
    assert step("Look.").ids
    with pytest.raises(ContextOverflowError):
        step(UserMessage("Look.", (media("big.png", "image/png", picture(size=(320, 320))),)))


@pytest.mark.parametrize("name", [QWEN])
@pytest.mark.parametrize(("frames", "size"), [(3, (16, 16)), (11, (640, 360)), (40, (250, 410))])
def test_a_video_is_sampled_and_sized_as_its_processor_would(member, step, frames, size):
    clip = media("clip.mp4", "video/mp4", video(frames, size=size))
    processor = Qwen3VLVideoProcessor.from_pretrained(member.folder, cap_pixels_per_frame=True)
    taken = len(processor.sample_frames(SimpleNamespace(total_num_frames=frames, fps=4)))
    patches = processor.get_num_of_video_patches(taken, size[1], size[0])
    assert step(UserMessage("Look.", (clip,))).one("context").text.count("<|video_pad|>") == patches // 4


@each_family
def test_a_video_of_one_frame_is_read(step):
    assert step(UserMessage("Look.", (media("still.mp4", "video/mp4", video(1)),))).one("context").media_tokens > 3


@pytest.mark.parametrize("name", [QWEN])
def test_the_process_can_fork_after_a_video(step):
    step(UserMessage("Look.", (WIDE,)))
    child = multiprocessing.get_context("fork").Process()
    child.start()
    child.join(30)
    child.kill()
    assert child.exitcode == 0


@pytest.mark.parametrize("name", [GEMMA])
def test_runs_are_found_in_what_any_backend_says_that_it_read(member):
    image, newline = member.vocabulary.controls["<|image|>"], member.tokenizer.token_to_id("\n")

    def answer(ask, job):
        sizes = iter([3, 5])
        yield Expanded([one for id in ask.ids for one in ([newline, *[id] * next(sizes)] if id == image else [id])])

    server = SimpleNamespace(name="server", window=1000, generate=answer, describe=lambda *_: ({}, ()))
    request = ModelRequest((), [UserMessage("森"), UserMessage("Look.", (PHOTO, TWIN))], load_media=FILES.get)
    (context,) = of(Runner(member.family, member.vocabulary, server).step(request, "", Settings(), IDLE), "context")
    assert [context.text[run.start : run.end] for run in context.media] == ["\n" + "<|image|>" * n for n in (3, 5)]
    assert context.media_tokens == 10


def turn(rig, folder, *files, resume=None, **settings):
    paths = [rig.write(f"{n}/{file.name}", FILES[file.digest]) for n, file in enumerate(files)]
    settings = CPU | {"temperature": 0, "max_new_tokens": 48} | settings

    async def run():
        async with Session(
            SessionOptions(rig.project, resume, model=f"local:{folder}", agent="mini", settings=settings)
        ) as s:
            return await play(rig, s, prompt="What is here?", attach=paths)

    return asyncio.run(run())


@pytest.mark.parametrize(("name", "files"), [(GEMMA, [PHOTO, TONE, WIDE]), (QWEN, [PHOTO, CLIP])])
def test_a_whole_turn_equals_generate_and_the_next_keeps_its_media(member, folder, rig, files):
    plain = turn(rig, folder, *files, max_steps=1)
    context, expanded = of(plain, "context")[0], reference_for(member, [UserMessage("", tuple(files))])
    expanded.check(of(plain, "token"), member.tokenizer.encode(context.text).ids)

    again = turn(rig, folder, resume=plain[0].session, max_steps=1)
    assert of(again, "prefill")[0].cached >= context.tokens - 8
    with Journal() as journal:
        stored = of(journal.events(plain[0].session), "context")[1]
    assert stored.kept > context.media[-1].end and stored.media == context.media
    assert stored.text[: stored.kept] == context.text[: stored.kept]


@pytest.mark.parametrize(("name", "files"), [(GEMMA, [PHOTO, TONE, WIDE]), (QWEN, [PHOTO, CLIP])])
@pytest.mark.parametrize("speculation", ["lookup", "draft_model"])
def test_a_whole_turn_with_speculation_equals_generate(member, folder, rig, files, speculation, monkeypatch):
    monkeypatch.setattr(
        "glasshound.models.local.backends.decoding.MIN_MATCH", 1
    )  # random weights seldom repeat three tokens
    events = turn(rig, folder, *files, max_steps=1, speculation=speculation, draft_model=str(folder))
    assert of(events, "model_end")[0].drafted > 0
    ids = member.tokenizer.encode(of(events, "context")[0].text).ids
    reference_for(member, [UserMessage("", tuple(files))]).check(of(events, "token"), ids)


@pytest.mark.parametrize("name", [QWEN])
def test_a_picture_that_the_processor_refuses_becomes_a_note(folder, rig):
    events = turn(rig, folder, media("thread.png", "image/png", picture(size=(1000, 2))), max_steps=1)
    assert of(events, "media_dropped") and "thread.png was left out" in of(events, "context")[0].text
    assert "aspect ratio" in of(events, "notice")[-1].data["cause"]


@each_family
def test_half_precision_stays_close(member, folder, ask, step):
    question = UserMessage("Look.", (PHOTO, CLIP, TONE)[: len(member.family.modalities)])
    half = ask(LocalModel(str(folder), Settings(device="cpu", dtype="bfloat16")), question, files=FILES.get)
    assert half.all("token")[0].top[0].probability == pytest.approx(step(question).all("token")[0].probability, rel=0.3)


@pytest.mark.parametrize(
    ("name", "without", "file", "cause"),
    [
        (QWEN, None, TONE, "cannot hear sound"),
        (GEMMA, "audio_config", TONE, "cannot hear sound"),
        (GEMMA, "vision_config", CLIP, "cannot watch video"),
        (GEMMA, "vision_config", PHOTO, "cannot see images"),
        (GEMMA, None, media("talk.wav", "audio/wav", sound(31)), "lasts 31.0 s, and this model hears 30 s at most"),
    ],
)
def test_the_config_alone_says_what_is_refused_before_the_turn(member, rig, tmp_path, without, file, cause):
    config = json.loads((member.folder / "config.json").read_text()) | ({without: None} if without else {})
    folder = rig.write(tmp_path / "bare" / "config.json", json.dumps(config)).parent
    with pytest.raises(GlasshoundError, match=cause):
        turn(rig, folder, file)
    with Journal() as journal:
        assert not journal.sessions()


def test_text_models_and_gguf_files_read_nothing(tiny):
    assert (
        LocalModel(str(tiny), Settings()).input_modalities
        == LocalModel("any.gguf", Settings()).input_modalities
        == set()
    )


@pytest.mark.parametrize("name", [QWEN])
def test_missing_processor_settings_are_named(folder, step):
    (folder / "video_preprocessor_config.json").unlink()
    with pytest.raises(GlasshoundError, match=r"has no video_preprocessor_config\.json"):
        step(UserMessage("Look.", (CLIP,)))


@pytest.mark.parametrize("name", [QWEN])
def test_a_processor_that_cannot_be_imported_names_the_extra(step, monkeypatch):
    monkeypatch.setitem(sys.modules, "glasshound.models.local.families.qwen3_5.media", None)
    with pytest.raises(GlasshoundError) as caught:
        step(UserMessage("Look.", (PHOTO,)))
    assert (caught.value.code, caught.value.data["extra"]) == ("core.missing_extra", "local")
