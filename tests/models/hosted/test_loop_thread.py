import asyncio
import threading

from glasshound.models.hosted.sdk.client import LoopThread


def test_work_that_does_not_yield_is_given_up_at_once_and_goes_no_further():
    busy, may_yield, went_on = threading.Event(), threading.Event(), threading.Event()

    async def work():
        busy.set()
        may_yield.wait(20)
        await asyncio.sleep(0.05)
        went_on.set()

    async def stop():
        side = LoopThread()
        working = side.run(work())
        await asyncio.to_thread(busy.wait, 20)
        working.cancel()
        await asyncio.wait([working])
        may_yield.set()
        await side.run(asyncio.sleep(0.1))
        await side.close()
        return working.cancelled()

    assert asyncio.run(stop()) and not went_on.is_set()
