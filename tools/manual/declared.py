"""The commands, options and settings that the built programs say they have."""

import re
import subprocess
from dataclasses import dataclass

# A value is named in capitals, as in WIDTHxHEIGHT. A long name runs into the help.
OPTION = re.compile(r"  (--[a-z0-9-]+)(?: ([A-Z](?:x(?=[A-Z])|[^ a-z])*))? *(\S.*)")
CHOICES = re.compile(r"(?:only )?((?:[\w.-]+, )*[\w.-]+ or [\w.-]+)(?:[:;].*)?")


@dataclass
class Option:
    name: str
    value: str  # what the help calls it; empty for a flag
    help: str


@dataclass
class Command:
    name: str
    usage: str
    paragraphs: list[str]  # the first sums it up
    options: list[Option]


@dataclass
class Setting:
    section: str
    name: str
    default: str
    allowed: str
    changed_by: str
    meaning: str


def choices(text: str) -> list[str]:
    """The words of a text such as "auto (default), cuda or cpu", and none of any other."""
    found = CHOICES.fullmatch(text.replace(" (default)", ""))
    return re.split(", | or ", found[1]) if found else []


def output(*command: str) -> str:
    return subprocess.run(command, stdout=subprocess.PIPE, encoding="utf-8", check=True).stdout


def read_command(name: str, *command: str) -> Command:
    usage, *paragraphs, table = output(*command, "--help").rstrip().split("\n\n")
    options = []
    for line in table.splitlines():
        found = OPTION.fullmatch(line)
        if not found:
            raise SystemExit(f"{name} --help: this is not an option's line: {line}")
        options.append(Option(*found.groups("")))
    return Command(name, usage.removeprefix("usage: ").strip(), paragraphs, options)


def read_commands(lucky: str) -> list[Command]:
    names = re.findall(r"^  (\S+)", output(lucky, "--help"), re.MULTILINE)
    return [read_command(name, lucky, name) for name in names]


def read_settings(luckyd: str) -> list[Setting]:
    settings = []
    for line in output(luckyd, "--settings").splitlines():
        if line.startswith("## "):
            section = line[3:]
        elif line.startswith("| `"):
            name, default, *rest = line[2:-2].split(" | ")
            settings.append(Setting(section, name.strip("`"), default.strip("`"), *rest))
    return settings
