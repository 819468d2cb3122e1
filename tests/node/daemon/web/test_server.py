import asyncio
from contextlib import closing

from roadword.node.daemon.config import HttpConfig, Paths
from roadword.node.daemon.web.server import WebServer


async def test_shutdown_during_request_logs_no_traceback(tmp_path, caplog):
    requested, cancelled = asyncio.Event(), asyncio.Event()

    async def blocking_app(scope, receive, send):
        requested.set()
        try:
            await asyncio.Future()
        finally:
            cancelled.set()

    web = WebServer(blocking_app, HttpConfig(), Paths(tmp_path, tmp_path, tmp_path))
    with web.listen(0) as listener:
        server_task = asyncio.create_task(web.run(listener))
        _, writer = await asyncio.open_connection(*listener.getsockname())
        with closing(writer):
            writer.write(b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n")
            await requested.wait()
            server_task.cancel()
            await asyncio.wait([server_task])
            await cancelled.wait()
    assert not [record for record in caplog.records if record.name.startswith("uvicorn")]
