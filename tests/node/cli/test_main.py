import re

import click
import pytest
from click.testing import CliRunner

from roadword.node.cli.main import BUILT_IN_COMMANDS, main


def iter_options(command):
    for subcommand in getattr(command, "commands", {}).values():
        yield from iter_options(subcommand)
    yield from (option for option in command.params if isinstance(option, click.Option))


@pytest.mark.parametrize("name", [*BUILT_IN_COMMANDS, "train"])
def test_options_follow_the_conventions(name):
    context = click.Context(main)
    for option in iter_options(main.get_command(context, name)):
        usage, text = option.get_help_record(context)
        assert option.help and "Default:" not in text, usage
        assert not re.search(r" (INTEGER|FLOAT|PATH)\b", usage)
        assert option.metavar or not usage.endswith(" TEXT"), usage
        assert "-o" not in option.opts or option.opts == ["-o", "--out"]
        assert not {"--output", "--since"} & set(option.opts)


def test_every_command_has_an_example_and_no_summary_is_truncated():
    def check_help(command, *words):
        text = CliRunner().invoke(main, [*words, "--help"]).stdout
        assert " ".join(["roadword", *words]) in text.partition("Examples:")[2]
        assert "..." not in text.partition("Commands:")[2]
        if isinstance(command, click.Group):
            context = click.Context(command)
            for name in command.list_commands(context):
                check_help(command.get_command(context, name), *words, name)

    check_help(main)
