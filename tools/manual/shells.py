"""The parts of the completion scripts that are written from declarations."""

import re
import shlex

from declared import Command, Option, Setting, choices


def _values(command: Command, option: Option, settings: list[Setting]) -> list[str]:
    """The words that may follow an option. A setting is offered as NAME=."""
    if option.name == "--set" and command.name == "control":
        return [f"{each.name}=" for each in settings if "control" in each.changed_by]
    if option.name == "--set":
        return [f"{each.name}=" for each in settings if each.section != "In a channel"]
    namesakes = [each.allowed for each in settings if f"--{each.name}" == option.name]
    return choices(option.help) or choices("".join(namesakes))


def _paths(option: Option) -> str:
    """Which paths may follow it."""
    names = option.value.split("|")
    return "files" if "FILE" in names else "folders" if {"DIR", "FOLDER"} & set(names) else ""


def _case(key: str, words: list[str]) -> str:
    return f"    {shlex.quote(key)}) offers=({shlex.join(words)}) ;;"


def setting_cases(settings: list[Setting]) -> str:
    allowed = {each.name: choices(each.allowed) for each in settings}
    return "\n".join(_case(f"{name}=", words) for name, words in allowed.items() if words)


def bash_cases(commands: list[Command], settings: list[Setting]) -> str:
    lines = []
    for command in commands:
        lines.append(_case(command.name, [option.name for option in command.options]))
        for option in (each for each in command.options if each.value):
            words = [f"<{_paths(option)}>"] if _paths(option) else []
            words = words or _values(command, option, settings)
            lines.append(_case(f"{command.name} {option.name}", words))
    return "\n".join(lines)


def _zsh_text(text: str) -> str:
    return re.sub(r"[][:\\]", r"\\\g<0>", text.replace("`", ""))


def _zsh_option(command: Command, option: Option, settings: list[Setting]) -> str:
    if not option.value:
        return f"{option.name}[{_zsh_text(option.help)}]"
    words = " ".join(_values(command, option, settings))
    if option.name == "--set":
        action = f"{{_lucky_set {words}}}"
    else:
        paths = {"files": "_files", "folders": "_files -/"}
        action = paths.get(_paths(option), f"({words})" if words else " ")
    return f"*{option.name}=[{_zsh_text(option.help)}]:{_zsh_text(option.value)}:{action}"


def zsh_cases(commands: list[Command], settings: list[Setting]) -> str:
    return "\n".join(
        _case(each.name, [_zsh_option(each, option, settings) for option in each.options])
        for each in commands
    )


def zsh_commands(commands: list[Command]) -> str:
    return shlex.join(f"{each.name}:{' '.join(each.paragraphs[0].split())}" for each in commands)
