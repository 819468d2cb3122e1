"""Reads the options of a .sumocfg that the harness needs before SUMO starts."""

import math
import os
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from roadword.harness.user_paths import parse_user_path
from roadword.node.common.errors import RoadwordError
from roadword.node.common.input_file import open_input_file
from roadword.node.common.size_limits import SizeLimit
from roadword.node.common.xml_stream import parse_xml

CONFIG_SIZE = SizeLimit(1_000_000, "is it a SUMO configuration?")
DAY_S = 86_400
SYNONYMS = {
    "n": "net-file",
    "net": "net-file",
    "r": "route-files",
    "routes": "route-files",
    "a": "additional-files",
    "additional": "additional-files",
    "b": "begin",
    "e": "end",
}


class SumoConfig(NamedTuple):
    path: Path
    net: Path
    routes: list[Path]
    additional: list[Path]
    begin_s: float
    end_s: float
    scale: float  # the demand multiplier


def read_config(source: str) -> SumoConfig:
    """Parse the .sumocfg at `source`, and check that the files that it names exist."""
    path, values = Path(source).absolute(), dict[str, str]()

    def set_option(option: str, value: str) -> None:
        if value.strip():
            values[SYNONYMS.get(option, option)] = os.path.expandvars(value)  # SUMO expands ${NAME}

    def resolve_files(key: str) -> list[Path]:
        names = [unquote(name.strip()) for name in values.get(key, "").split(",")]  # SUMO writes %20
        paths = [parse_user_path(name, path.parent) for name in names if name]
        for file in paths:
            if not file.is_file():
                raise RoadwordError(f"{key}: there is no file {file}")
        return paths

    with open_input_file(path, CONFIG_SIZE) as content:
        parse_xml(content, lambda tag, a: set_option(tag, a.get("value") or a.get("v", "")), set_option)
        if len(nets := resolve_files("net-file")) != 1:
            raise RoadwordError(f"a SUMO configuration must name one net-file, got {len(nets)}")
        begin_s, end_s = parse_time_s(values.get("begin", "0")), parse_time_s(values.get("end", "-1"))
        span_s = begin_s, end_s if end_s >= 0 else math.inf
        scale = parse_number(values.get("scale", "1"))
        routes, additional = resolve_files("route-files"), resolve_files("additional-files")
        return SumoConfig(path, nets[0], routes, additional, *span_s, scale)


def parse_time_s(text: str) -> float:
    """Parse `text` as seconds, H:M:S or D:H:M:S."""
    try:
        components = zip(reversed(text.split(":")), (1, 60, 3600, DAY_S), strict=False)
        return sum(parse_number(component) * scale_s for component, scale_s in components)
    except RoadwordError:
        raise RoadwordError(f"{text[:40]!r} is not a time") from None


def parse_number(text: str) -> float:
    """Parse `text` as a finite number."""
    try:
        if math.isfinite(value := float(text)):
            return value
    except ValueError:
        pass
    raise RoadwordError(f"{text[:40]!r} is not a number")
