"""Helpers for the tests of the console's page."""

import asyncio
import threading
from contextlib import contextmanager

from playwright.sync_api import expect
from support.browser import TIMEOUT_MS, expect_text

from roadword.node.roadside.controller import load_access, serve_site


def set_time(page, time):
    page.fill("#time", time)
    page.get_by_role("button", name="Show", exact=True).click()
    expect_text(page, "#as-of", time[-5:])


def query_sites(page, button):
    """Click `button` and return the result. Callers retry, since a site may time out under load."""
    page.click(button)
    expect(page.locator("#site-results")).not_to_contain_text("Querying", timeout=TIMEOUT_MS)
    return page.inner_text("#site-results")


@contextmanager
def serve_sites(cluster, sites):
    access, stop_requested = load_access(cluster.config), threading.Event()

    async def serve_until_stopped():
        async with asyncio.TaskGroup() as group:
            tasks = [
                group.create_task(serve_site(site.directory, *access, name=name))
                for name, site in sites.items()
            ]
            await asyncio.to_thread(stop_requested.wait)
            for task in tasks:
                task.cancel()

    (thread := threading.Thread(target=asyncio.run, args=[serve_until_stopped()])).start()
    try:
        yield
    finally:
        stop_requested.set()
        thread.join()
