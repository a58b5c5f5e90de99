"""Prints docs/commands.md, from the commands' own help."""

import click

from tracemend.cli.main import tracemend

root = click.Context(tracemend, info_name="tracemend", terminal_width=100, max_content_width=100)
commands = {name: tracemend.get_command(root, name) for name in tracemend.list_commands(root)}


def options(name):
    context = click.Context(commands[name], root, name)
    params = [each for each in commands[name].params if isinstance(each, click.Option)]
    return [each.get_help_record(context) for each in params]


def listed(records):
    rows = "".join(f"| `{flags.replace('|', r'\|')}` | {text} |\n" for flags, text in records)
    return f"\n| Option | Meaning |\n|---|---|\n{rows}" if records else ""


shared = [each for each in options("sql") if each in options("merge")]
print("# Commands\n\n<!-- Made by scripts/commands_page.py. -->\n")
print(" ".join(tracemend.help.split("\n\n", 1)[1].split()))
print("\n## Options for opening a run\n" + listed(shared), end="")
for name, command in commands.items():
    context, own = click.Context(command, root, name), options(name)
    usage = " ".join(command.collect_usage_pieces(context))
    paragraphs = [" ".join(each.split()) for each in command.help.split("\n\n") if "\b" not in each]
    if all(each in own for each in shared):
        own = [each for each in own if each not in shared]
        paragraphs.append("It takes the [options for opening a run](#options-for-opening-a-run).")
    print(f"\n## {name}\n\n`tracemend {name} {usage}`\n")
    print("\n\n".join(paragraphs))
    print(listed(own), end="")
