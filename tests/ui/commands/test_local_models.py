"""`glasshound models parse`: what a local model wrote, read back as calls."""

import json

import pytest

TYPES = {"path": "string", "text": "string", "count": "integer", "dirs": "array", "where": "object"}
SCHEMA = {"type": "object", "properties": {name: {"type": kind} for name, kind in TYPES.items()}}
TOOLS = [{"type": "function", "function": {"name": name, "parameters": SCHEMA}} for name in ("write", "fs-write")]


def parse(rig, family, text):
    tools, output = rig.write("t.json", json.dumps(TOOLS)), rig.write("o.txt", text)
    done = rig.cli("models", "parse", "--family", family, "--tools", str(tools), str(output))
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def qwen(**values):
    inside = "".join(f"<parameter={name}>\n{value}\n</parameter>\n" for name, value in values.items())
    return f"<tool_call>\n<function=write>\n{inside}</function>\n</tool_call>"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("family", "text", "name", "arguments"),
    [
        (
            "gemma4",
            '<|tool_call>call:write{text:<|"|>d = {"k": "v, w"}<|"|>,count:3}<tool_call|><|tool_response>',
            "write",
            {"text": 'd = {"k": "v, w"}', "count": 3},
        ),
        (
            "gemma4",
            '<|tool_call>call:fs-write{dirs:[<|"|>a<|"|>],where:{deep:true}}<tool_call|>',
            "fs-write",
            {"dirs": ["a"], "where": {"deep": True}},
        ),
        ("gemma4", '<|tool_call>call:write{dirs:["src","lib"]}<tool_call|>', "write", {"dirs": ["src", "lib"]}),
        (
            "qwen3_5",
            qwen(text="    total += 1\n", path="007", count=7) + "<|im_end|>",
            "write",
            {"text": "    total += 1\n", "path": "007", "count": 7},
        ),
        ("qwen3_5", "<think>\nSee the folder.\n" + qwen(path="src") + "<|im_end|>", "write", {"path": "src"}),
    ],
    ids=["quotes-in-a-string", "nested-and-hyphen", "drift-into-json", "spaces-and-types", "thinking-left-open"],
)
def test_calls(rig, family, text, name, arguments):
    assert [(c["name"], c["arguments"]) for c in parse(rig, family, text)["calls"]] == [(name, arguments)]


def test_thinking_is_kept_apart(rig):
    parsed = parse(rig, "gemma4", "<|channel>thought\nAdd them.<channel|>It is 4.<turn|>")
    assert (parsed["thinking"].strip(), parsed["reply"], parsed["calls"]) == ("Add them.", "It is 4.", [])


@pytest.mark.slow
def test_a_cut_call_is_an_error(rig):
    parsed = parse(rig, "gemma4", '<|tool_call>call:write{text:<|"|>hal')
    assert parsed["errors"] and not parsed["calls"]


@pytest.mark.slow
def test_an_output_that_starts_inside_its_thought(rig):
    parsed = parse(rig, "qwen3_5", "\ufeffAdd them.\r\n</think>\r\n\r\nIt is 4.<|im_end|>\r\n")
    assert parsed == {"thinking": "Add them.", "reply": "It is 4.", "calls": [], "errors": []}


@pytest.mark.slow
def test_smollm2_is_read_too(rig):
    parsed = parse(rig, "SmolLM2", '<tool_call>[{"name": "write", "arguments": {"text": "森"}}]</tool_call><|im_end|>')
    assert parsed["calls"] == [{"name": "write", "arguments": {"text": "森"}}]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("family", "tools", "output", "said"),
    [
        ("llama", "[]", b"", "gemma4, qwen3_5, smollm2"),
        ("gemma4", "[]", None, "There is no file o.txt"),
        ("gemma4", "[]", b"\xff", "UTF-8"),
        ("gemma4", "[", b"", "line 1"),
        ("gemma4", "{}", b"", "t.json is no list of tools"),
        ("gemma4", '[{"function": {}}]', b"", "`name`"),
    ],
)
def test_bad_input_is_explained(rig, family, tools, output, said):
    rig.write("t.json", tools)
    if output is not None:
        rig.write("o.txt", output)
    done = rig.cli("models", "parse", "--family", family, "--tools", "t.json", "o.txt")
    assert (done.returncode, done.stdout) == (1, "")
    assert said in done.stderr and "Traceback" not in done.stderr


def test_parsing_needs_nothing_of_the_local_extra(rig, tmp_path):
    for name in ("torch", "transformers", "tokenizers", "numpy", "huggingface_hub", "safetensors"):
        rig.write(tmp_path / "absent" / f"{name}.py", "raise ModuleNotFoundError")
    rig.add_python_path(tmp_path / "absent")
    assert parse(rig, "qwen3_5", qwen(count=1))["calls"] == [{"name": "write", "arguments": {"count": 1}}]
