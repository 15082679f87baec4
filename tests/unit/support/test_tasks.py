import asyncio
import gc
import weakref

from sherpa_py.support.tasks import in_thread


class RefusalError(Exception):
    pass


async def test_a_failed_call_is_freed_without_the_collector():
    def refuse():
        raise RefusalError

    freed, loop = asyncio.Event(), asyncio.get_running_loop()
    gc.disable()
    try:
        try:
            await in_thread(refuse)
        except RefusalError as error:
            weakref.finalize(error, loop.call_soon_threadsafe, freed.set)
        await asyncio.wait_for(freed.wait(), 10)
    finally:
        gc.enable()
    assert freed.is_set()
