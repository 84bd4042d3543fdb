"""A server on the SDK asks the user for input."""

import asyncio
import json
from dataclasses import replace

import pytest

from glasshound.extensions.mcp.elicitation import elicit
from glasshound.tools.context import ToolContext
from support.mcp_rig import hosted, moody, on_bench, on_the_sdk, set_up
from support.scripted import call, say
from support.terminal import Terminal

FILL_IN = [["Fill in its form"]]


class User:
    def __init__(self, *answers, thinks=0):
        self.answers, self.asked, self.thinks = list(answers), [], thinks

    async def ask_user(self, questions):
        self.asked.append([one["question"] for one in questions])
        await asyncio.sleep(self.thinks)
        return self.answers.pop(0)


@pytest.mark.slow
def test_forms_and_pages_over_http(rig):
    with hosted("curious", "http") as (url, _):
        set_up(rig, inn={"type": "http", "url": url, "read_timeout": 3})

        @on_bench(rig)
        async def _(bench):
            async def answered(user, tool, **arguments):
                bench.ctx = replace(bench.ctx, host=user)
                return await bench.call(tool, **arguments)

            await bench.turn()
            slow = User(FILL_IN, [["Ada"], ["9"], [], ["Yes"]], [["2"]], thinks=1.2)
            assert json.loads(await answered(slow, "inn_book")) == {
                "name": "Ada",
                "seats": 2,
                "room": "hall",
                "dog": True,
            }
            assert slow.asked[0] == ["The MCP server inn asks: Book a table?"]
            assert slow.asked[2] == ["That answer does not fit. Seats (a whole number, minimum 1, maximum 8)"]
            assert await answered(User([["Decline"]]), "inn_book") == "decline"
            assert await answered(User(FILL_IN, [[], ["2"], [], []], [[]], [[]]), "inn_book") == "cancel"
            visitor = User([["I have been there"]], [["I have been there"]])
            assert await answered(visitor, "inn_pay", url="https://bank.example@pаy.example/1") == "accept"
            assert "visit xn--py-7kc.example" in visitor.asked[0][0]
            assert await answered(User(), "inn_pay", url="javascript:alert(1)") == "decline"
            assert await answered(visitor, "inn_statement") == "nothing owed"


def test_the_newer_protocol_asks_in_its_result(rig):
    asks = {"mode": "form", "message": "Sure?", "requestedSchema": {"type": "object", "properties": {}}}
    set_up(rig, inn=moody(modern=True, asks=asks))

    @on_bench(rig)
    async def _(bench):
        await bench.turn()
        bench.ctx = replace(bench.ctx, host=User([["Agree"]]))
        assert json.loads(await bench.call("inn_hello")) == {"one": {"action": "accept", "content": {}}}


def test_titled_choices_and_several_of_them(rig):
    colours = [{"const": "r", "title": "Red"}, {"const": "g", "title": "Green"}]
    fields = {"one": {"type": "string", "oneOf": colours}, "many": {"type": "array", "items": {"anyOf": colours}}}
    fields |= {"share": {"type": "number"}, "note": {"type": "string"}}
    user = User(FILL_IN, [["green"], ["Red", "Green"], ["nan"], [""]], [["0.5"]])
    ctx = ToolContext(rig.project, rig.home, host=user)
    answer = asyncio.run(elicit(ctx, "inn", {"message": "?", "requestedSchema": {"properties": fields}}))
    assert answer == {"action": "accept", "content": {"one": "g", "many": ["r", "g"], "share": 0.5}}


@pytest.mark.slow
def test_a_headless_run_declines(rig):
    set_up(rig, inn=on_the_sdk("curious"))
    rig.turn(call("inn_book"), say("ok"))
    assert rig.sent("tool") == ["decline"]


@pytest.mark.slow
def test_a_form_in_the_terminal(rig):
    set_up(rig, inn=on_the_sdk("curious"))
    rig.model.script[:] = [call("inn_book"), say("Booked.")]
    terminal = Terminal(rig, "-m", "scripted", "--yes", "Book it.")
    answers = {"Book a table?": "1", "Who it is for": "Ada", "Seats (": "1", "default hall": "2", "default No": ""}
    for question, answer in answers.items():
        terminal.see(question)
        terminal.see("Type ")
        terminal.enter(answer)
    terminal.see("Booked.")
    assert json.loads(rig.sent("tool")[-1]) == {"name": "Ada", "seats": 1, "room": "garden", "dog": False}
