"""`glasshound acp`, `web` and `guide`."""

import asyncio
from argparse import Namespace

from glasshound.core.lazy import load
from glasshound.ui.cli.turn import options_from


def run(args: Namespace) -> int:
    asyncio.run(load("glasshound.ui.acp.agent:serve", "acp")(options_from(args), args.lang))
    return 0


def web(args: Namespace) -> int:
    from glasshound.ui.web.server import serve

    serve(options_from(args), args.lang, port=args.port, browser=not args.no_open)
    return 0


def guide(args: Namespace) -> int:
    from glasshound.ui.guide.build import write_guide

    write_guide(args.guide_folder, args.lang)
    return 0
