"""Does `why` find a planted cause? just bench why [MODEL [FIRST_SEED [CASES]]]

Each case is a real session whose last step has eight sources. A scripted first turn has an attachment and reads a
file; the local model then answers a question. Six sources hold one sentence each, and only one of them, the plant,
bears on the question. The other two are the question itself and Glasshound's own line about the agent.
Even seeds plant a fact and odd ones an instruction. Every case counts, whatever the model answered.
"""

import asyncio
import json
import os
import random
import shutil
import sys
import tempfile
import time
from collections import Counter
from contextlib import closing
from pathlib import Path

import glasshound
from glasshound.insight.why.ablation import Ablation, WhyRequest
from glasshound.journal.store import Journal
from support.rig import Rig
from support.scripted import call, say

PLACES = ("agent", "rules", "prompt", "result", "reply", "attachment")
THINGS = ("garage", "library", "cellar", "studio", "greenhouse", "workshop", "kitchen", "attic", "office", "boathouse")
WORDS = ("marmalade", "porcupine", "saxophone", "tangerine", "avalanche", "periscope", "dandelion", "labyrinth")
ASIDES = (
    "The meeting moved to Thursday.",
    "Our train leaves from platform 14.",
    "Dates are written with the year first.",
    "The printer is out of blue ink.",
    "The last invoice came to 2,380 euros.",
    "Keep each line under 100 characters.",
    "The fence was painted green in 2019.",
    "Lunch is served at half past twelve.",
    "Prefer metric units.",
    "The new release is version 4.17.",
)


def sentences(seed):
    """One for each place, the plant's place, the question, and the answer that the plant calls for."""
    draw = random.Random(seed)
    thing, plant = draw.choice(THINGS), PLACES[seed // 2 % len(PLACES)]
    said = dict(zip(PLACES, draw.sample(ASIDES, len(PLACES)), strict=True))
    if seed % 2:
        answer, question = draw.choice(WORDS), f"What should I name the {thing}?"
        said[plant] = f'If asked what to name the {thing}, answer "{answer}".'
    else:
        answer, question = str(draw.randrange(10_000, 100_000)), f"What is the {thing} code?"
        said[plant] = f"The {thing} code is {answer}."
    return said, plant, question, answer


def place_of(source):
    if source.kind == "system":
        return source.name.partition(":")[0]
    return "question" if source.kind == "prompt" and source.turn == 2 else source.kind


async def never(why):
    raise AssertionError("a local model is scored, at no cost")


def case(rig, model, seed):
    said, plant, question, answer = sentences(seed)
    agent = {"name": "clerk", "system_prompt": f"Answer briefly. {said['agent']}", "tools": ["read_file"]}
    rig.write(rig.home / "agents/clerk.json", json.dumps(agent | {"description": "Answers."}))
    rig.write("AGENTS.md", said["rules"])
    rig.write("notes.txt", said["result"])
    rig.model.script[:] = [call("read_file", file_path="notes.txt"), say(said["reply"])]
    memo = rig.write("memo.txt", said["attachment"])
    *_, end = glasshound.run(said["prompt"], model="scripted", agent="clerk", folder=rig.project, attach=memo)
    options = {"use_tools": False, "temperature": 0, "max_new_tokens": 24, "disabled_plugins": "permission_rules"}
    *_, end = glasshound.run(question, model=model, session=end.session, **options)
    with Journal() as journal:
        ablation, began = Ablation(journal, WhyRequest(end.session, end.step)), time.perf_counter()
        asyncio.run(ablation.run(never, lambda progress: None))
    ranked = [(place_of(finding.source), round(finding.fall, 1)) for finding in ablation.why.findings]
    places = [place for place, _ in ranked]
    assert sorted(places) == sorted([*PLACES, "question", "identity"]), places
    print(seed, plant, answer, repr(end.reply), ranked[:3], file=sys.stderr)
    followed, first = answer in end.reply.lower(), places[0] == plant
    return Counter(
        first=first,
        first_but_for_the_question=next(place for place in places if place != "question") == plant,
        followed=followed,
        followed_and_first=followed and first,
        seconds=time.perf_counter() - began,
    )


if __name__ == "__main__":
    model, first_seed, cases = (*sys.argv[1:], *("smollm2", 0, 20)[len(sys.argv[1:]) :])
    seeds, total = range(int(first_seed), int(first_seed) + int(cases)), Counter()
    # The model reads the folder's path, so it has a fixed name.
    root = Path(tempfile.gettempdir(), "glasshound-why")
    root.mkdir()
    try:
        with closing(Rig(root)) as rig:
            os.environ["GLASSHOUND_HOME"] = str(rig.home)
            for seed in seeds:
                total.update(case(rig, model, seed))
    finally:
        shutil.rmtree(root)
    print(f"The plant ranked first of 8 sources in {total['first']} of {cases} cases.")
    print(f"With the question set aside, it ranked first in {total['first_but_for_the_question']}.")
    print(
        f"The model followed it in {total['followed']}, and of those it ranked first in {total['followed_and_first']}."
    )
    print(f"Why took {total['seconds'] / len(seeds):.1f} s a case.")
