"""`glasshound acp`."""

import asyncio
from argparse import Namespace

from glasshound.core.lazy import load
from glasshound.ui.cli.turn import options_from


def run(args: Namespace) -> int:
    asyncio.run(load("glasshound.ui.acp.agent:serve", "acp")(options_from(args), args.lang))
    return 0
