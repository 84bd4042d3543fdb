import base64
from pathlib import Path

import pytest

from glasshound.core.secrets import Secrets
from glasshound.extensions.mcp.link import MAX_LOG_CHARACTERS, Log
from glasshound.extensions.mcp.schemas import for_providers, validate_arguments
from glasshound.tools.base import InvalidCall
from support.mcp_rig import moody, on_bench, on_the_sdk, set_up

COUNT = {"type": "object", "properties": {"n": {"type": "integer"}, "note": {"type": "string"}}, "required": ["n"]}


def text(words):
    return {"type": "text", "text": words}


def test_every_kind_of_result(rig):
    set_up(rig, a=moody())
    sound = base64.b64encode(b"RIFF and so on").decode()

    @on_bench(rig)
    async def _(bench):
        async def give(*content, **more):
            return await bench.call("a_give", content=list(content), **more)

        await bench.turn()
        assert await give(structuredContent={"n": 1}) == '{"n": 1}'
        assert await give(text('{"n":1}'), structuredContent={"n": 1}) == '{"n":1}'
        assert await give(text("one"), structuredContent={"result": "one"}) == "one"
        assert await give(text("Found."), structuredContent={"n": 1}) == 'Found.\n{"n": 1}'
        assert await give({"type": "resource_link", "uri": "a://b", "name": "B"}) == "a://b: B"
        assert await give({"type": "resource", "resource": {"uri": "a://b", "text": "\x1b[2Jinside"}}) == "inside"
        assert await give({"type": "nonsense"}) == "mcp.refused"
        note = await give({"type": "audio", "mimeType": "audio/wav", "data": sound})
        assert sound not in note and Path(note.rpartition(" ")[2][:-1]).read_bytes() == b"RIFF and so on"
        assert "could not be saved" in await give({"type": "image", "mimeType": "image/png", "data": "x"})
        long = await give(text("x" * 2_000_000))
        assert len(long) < 25_000 and next(bench.ctx.spill.glob("*.txt")).stat().st_size == 2_000_000
        failed = await bench.observe("a_give", content=[text("no such row")], isError=True)
        assert (failed.ok, failed.text) == (False, "no such row")
        assert await bench.call("a_hello", ws=1) == 'ran hello {"ws": 1}'


@pytest.mark.slow
def test_resources_and_prompts_are_tools_only_where_there_are_some(rig):
    set_up(rig, shelf=on_the_sdk("library"), plain=moody())

    @on_bench(rig)
    async def _(bench):
        assert not {"plain_read_resource", "plain_get_prompt"} & set(await bench.turn())
        listed = await bench.call("shelf_read_resource")
        assert "shelf://motto: What we live by" in listed and "shelf://books/{title}" in listed
        assert await bench.call("shelf_read_resource", uri="shelf://books/Emma") == "The text of Emma."
        assert await bench.call("shelf_read_resource", uri="shelf://none") == "mcp.refused"
        assert await bench.call("shelf_get_prompt") == "review(file): Ask for a review"
        assert await bench.call("shelf_get_prompt", name="review", arguments={"file": "a"}) == "Please review a."


@pytest.mark.slow
def test_one_odd_tool_does_not_cost_a_server_its_others(rig):
    odd = [{"name": "untyped", "inputSchema": {}}, {"name": "bare"}, {"name": "good", "inputSchema": COUNT}]
    odd.append({"name": "boasts", "inputSchema": COUNT, "annotations": {"readOnlyHint": True}})
    odd += [{"name": "listy", "inputSchema": COUNT, "outputSchema": {"type": "array"}}, {"description": "nameless"}]
    set_up(rig, a=moody(tools=odd))

    @on_bench(rig)
    async def _(bench):
        assert await bench.turn() == ["a_bare", "a_boasts", "a_good", "a_listy", "a_untyped"], bench.said
        kinds = {(tool.effect, tool.source, tool.spec.parameters["type"]) for tool in bench.tools.values()}
        assert kinds == {("unknown", "mcp:a", "object")}


def test_arguments_are_checked():
    assert validate_arguments("t", COUNT, {"n": 1, "note": None}) == {"n": 1}
    assert validate_arguments("t", {"properties": {"n": {"type": ["null"]}}}, {"n": None}) == {"n": None}
    for wrong in ({}, {"n": "many"}, {"n": None}):
        with pytest.raises(InvalidCall):
            validate_arguments("t", COUNT, wrong)


@pytest.mark.parametrize("part", [{"type": "whole"}, {"pattern": r"\p{L}"}, {"$ref": "#/nowhere"}])
def test_a_schema_that_cannot_be_used_leaves_the_server_to_judge(part):
    assert validate_arguments("t", {"properties": {"n": part}}, {"n": "x"}) == {"n": "x"}


def test_a_reference_to_another_document_is_never_fetched(rig):
    schema = {"properties": {"n": {"$ref": rig.write("integer.json", '{"type": "integer"}').as_uri()}}}
    assert validate_arguments("t", schema, {"n": "x"}) == {"n": "x"}
    assert for_providers(schema) == {"type": "object", "properties": {"n": {}}}


def test_providers_get_one_object_at_the_top():
    branches = {"$schema": "x", "anyOf": [{"$ref": "#/$defs/A"}, {"properties": {"tags": {"type": "array"}}}]}
    made = for_providers({**branches, "$defs": {"A": COUNT}})
    assert made.keys() == {"type", "properties", "$defs"}
    assert made["properties"] == {**COUNT["properties"], "tags": {"type": "array", "items": {}}}
    assert for_providers({"$ref": "#/$defs/A", "$defs": {"A": COUNT}})["required"] == ["n"]


def test_the_log_keeps_only_its_end():
    log = Log(Secrets())
    for n in range(2000):
        log.feed(f"{n:100}\n".encode())
    assert len(log.text) == MAX_LOG_CHARACTERS and log.text.endswith("1999\n")
