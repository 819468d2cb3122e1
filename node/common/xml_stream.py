"""Streaming XML parsing on expat, with a depth limit and no entity declarations."""

from collections.abc import Callable
from xml.parsers import expat

from roadword.node.common.errors import RoadwordError
from roadword.node.common.size_limits import MAX_XML_DEPTH


class _RootFoundError(Exception):
    """Stops parsing at the root element."""

    pass


def parse_xml(
    content: bytes,
    on_start: Callable[[str, dict[str, str]], None],
    on_end: Callable[[str, str], None] = lambda name, text: None,
    is_final: bool = True,
) -> None:
    """Parse `content`, calling `on_start(name, attributes)` and `on_end(name, text)` for each element.

    Errors from the callbacks are prefixed with the line number. Unless `is_final`, elements may stay open.
    """
    depth = 0
    text: list[str] = []

    def start_element(name: str, attributes: dict[str, str]) -> None:
        nonlocal depth
        depth += 1
        if depth > MAX_XML_DEPTH:
            raise RoadwordError(f"<{name}> is nested more than {MAX_XML_DEPTH} deep")
        text.clear()
        on_start(name, attributes)

    def end_element(name: str) -> None:
        nonlocal depth
        depth -= 1
        on_end(name, "".join(text))
        text.clear()

    def reject_entity(name: str, *_: object) -> None:
        raise RoadwordError(f"entity {name!r} is declared, but XML entities are not allowed")

    parser = expat.ParserCreate()
    parser.buffer_text = True
    parser.StartElementHandler, parser.EndElementHandler = start_element, end_element
    parser.CharacterDataHandler, parser.EntityDeclHandler = text.append, reject_entity
    try:
        parser.Parse(content, is_final)
    except expat.ExpatError as error:
        raise RoadwordError(f"line {error.lineno}: broken XML ({expat.ErrorString(error.code)})") from error
    except (RoadwordError, LookupError, ValueError) as error:  # the last two: unsupported encoding
        raise RoadwordError(f"line {parser.CurrentLineNumber}: {error}") from error


def read_root_name(content: bytes) -> str:
    """Return the name of the root element of `content`, without parsing the rest."""

    def on_start(name: str, attributes: dict[str, str]) -> None:
        raise _RootFoundError(name)

    try:
        parse_xml(content, on_start)
    except _RootFoundError as found:
        return str(found)
    raise AssertionError("expat rejects a document without a root element")
