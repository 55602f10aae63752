"""Fills the templates in man/ and completion/ from the programs' --help and --settings."""

import argparse
import itertools
import re
import shlex
import subprocess
from dataclasses import dataclass
from pathlib import Path

# A value's name is in capitals, as in WIDTHxHEIGHT. No space parts a long one from the help.
OPTION = re.compile(r"  (--[a-z0-9-]+)(?: ([A-Z](?:x(?=[A-Z])|[^ a-z])*))? *(\S.*)")
CHOICES = re.compile(r"(?:only )?((?:[\w.-]+, )*[\w.-]+ or [\w.-]+)(?:[:;].*)?")


@dataclass
class Option:
    name: str
    value: str  # the value's name in the help; empty for a flag
    help: str


@dataclass
class Command:
    name: str
    usage: str
    paragraphs: list[str]  # the first is the summary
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
    """Returns the words of a text such as "auto (default), cuda or cpu", or [] for other text."""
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


def man_text(plain: str) -> str:
    """Escapes text for scdoc, on one line, and makes `code` bold."""
    escaped = re.sub(r"[\\*_]|^[-.#;|[\]]", r"\\\g<0>", " ".join(plain.split()))
    return escaped.replace("`", "*")


def man_options(command: Command) -> str:
    return "\n\n".join(
        f"*{each.name}*{each.value and f' _{each.value}_'}\n\t{man_text(each.help)}"
        for each in command.options
    )


def man_description(command: Command) -> str:
    return "\n\n".join(map(man_text, command.paragraphs))


def man_commands(commands: list[Command]) -> str:
    return "\n\n".join(
        f"## {each.usage}\n\n{man_description(each)}\n\n{man_options(each)}" for each in commands
    )


def man_settings(settings: list[Setting]) -> str:
    blocks = []
    for section, members in itertools.groupby(settings, lambda setting: setting.section):
        blocks.append(f"## {section}")
        for each in members:
            default = man_text(each.default and f"= {each.default}")
            rules = man_text(f"Allowed: {each.allowed}. Changed by: {each.changed_by}.")
            blocks.append(f"*{each.name}* {default}\n\t{man_text(each.meaning)}++\n{rules}")
    return "\n\n".join(blocks)


def option_values(command: Command, option: Option, settings: list[Setting]) -> list[str]:
    """Returns the words that may follow an option. A setting is offered as NAME=."""
    if option.name == "--set" and command.name == "control":
        return [f"{each.name}=" for each in settings if "control" in each.changed_by]
    if option.name == "--set":
        return [f"{each.name}=" for each in settings if each.section != "In a channel"]
    namesakes = [each.allowed for each in settings if f"--{each.name}" == option.name]
    return choices(option.help) or choices("".join(namesakes))


def path_kind(option: Option) -> str:
    """Returns "files" or "folders" if the option takes such a path, and otherwise ""."""
    names = option.value.split("|")
    return "files" if "FILE" in names else "folders" if {"DIR", "FOLDER"} & set(names) else ""


def case_line(key: str, words: list[str]) -> str:
    return f"    {shlex.quote(key)}) offers=({shlex.join(words)}) ;;"


def setting_cases(settings: list[Setting]) -> str:
    allowed = {each.name: choices(each.allowed) for each in settings}
    return "\n".join(case_line(f"{name}=", words) for name, words in allowed.items() if words)


def bash_cases(commands: list[Command], settings: list[Setting]) -> str:
    lines = []
    for command in commands:
        lines.append(case_line(command.name, [option.name for option in command.options]))
        for option in (each for each in command.options if each.value):
            words = [f"<{path_kind(option)}>"] if path_kind(option) else []
            words = words or option_values(command, option, settings)
            lines.append(case_line(f"{command.name} {option.name}", words))
    return "\n".join(lines)


def zsh_text(text: str) -> str:
    return re.sub(r"[][:\\]", r"\\\g<0>", text.replace("`", ""))


def zsh_option(command: Command, option: Option, settings: list[Setting]) -> str:
    if not option.value:
        return f"{option.name}[{zsh_text(option.help)}]"
    words = " ".join(option_values(command, option, settings))
    if option.name == "--set":
        action = f"{{_lucky_set {words}}}"
    else:
        paths = {"files": "_files", "folders": "_files -/"}
        action = paths.get(path_kind(option), f"({words})" if words else " ")
    return f"*{option.name}=[{zsh_text(option.help)}]:{zsh_text(option.value)}:{action}"


def zsh_cases(commands: list[Command], settings: list[Setting]) -> str:
    return "\n".join(
        case_line(each.name, [zsh_option(each, option, settings) for option in each.options])
        for each in commands
    )


def zsh_commands(commands: list[Command]) -> str:
    return shlex.join(f"{each.name}:{' '.join(each.paragraphs[0].split())}" for each in commands)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("luckyd", "lucky", "settings_dir", "doc_dir"):
        parser.add_argument(name)
    parser.add_argument("--templates", nargs="+", type=Path, required=True)
    parser.add_argument("--outputs", nargs="+", type=Path, required=True)
    args = parser.parse_args()

    daemon = read_command("luckyd", args.luckyd)
    commands = read_commands(args.lucky)
    settings = read_settings(args.luckyd)
    parts = {
        "VERSION": output(args.luckyd, "--version").strip(),
        "SETTINGS_DIR": man_text(args.settings_dir),
        "DOC_DIR": man_text(args.doc_dir),
        "DAEMON_USAGE": man_text(daemon.usage),
        "DAEMON_DESCRIPTION": man_description(daemon),
        "DAEMON_OPTIONS": man_options(daemon),
        "COMMANDS": man_commands(commands),
        "SETTINGS": man_settings(settings),
        "COMMAND_NAMES": " ".join(each.name for each in commands),
        "SETTING_CASES": setting_cases(settings),
        "BASH_CASES": bash_cases([daemon, *commands], settings),
        "ZSH_CASES": zsh_cases([daemon, *commands], settings),
        "ZSH_COMMANDS": zsh_commands(commands),
    }
    for template, target in zip(args.templates, args.outputs):  # noqa: B905 (Python 3.9)
        filled = re.sub(r"@([A-Z_]+)@", lambda name: parts[name[1]], template.read_text("utf-8"))
        target.write_text(filled, "utf-8")


if __name__ == "__main__":
    main()
