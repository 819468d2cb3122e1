"""Deletes single events from the log, and restores them."""

from pathlib import Path

from msgspec.structs import replace

from roadword.node.advisor.history import store
from roadword.node.advisor.history.events import MAX_DELETED_EVENTS, DeletedEvent
from roadword.node.common.errors import RoadwordError


def set_event_deleted(directory: Path, event_id: str, is_deleted: bool) -> None:
    """Delete the event `event_id` of the site in `directory`, or restore it with its revisions.

    Both are idempotent. The last MAX_DELETED_EVENTS deletions can be restored.
    """
    with store.lock_for_writing(directory):
        manifest = store.decode_manifest(directory, store.read_manifest(directory))
        events, revisions = {event.id: event for event in manifest.events}, dict(manifest.revisions)
        deleted = {entry.event.id: entry for entry in manifest.deleted_events}
        if event_id not in events and event_id not in deleted:
            raise RoadwordError(f"the log has no entry {event_id!r}")
        if (event_id not in events) == is_deleted:
            return
        previous = deleted.pop(event_id, None)
        if is_deleted:
            deleted[event_id] = DeletedEvent(events.pop(event_id), revisions.pop(event_id, ()))
        elif previous:
            events[event_id] = previous.event
            revisions |= {event_id: previous.revisions} if previous.revisions else {}
        retained = tuple(deleted.values())[-MAX_DELETED_EVENTS:]
        store.commit_manifest(
            directory,
            replace(manifest, events=tuple(events.values()), revisions=revisions, deleted_events=retained),
        )
