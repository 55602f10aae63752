"""The parts of the man pages that are written from declarations."""

import itertools
import re

from declared import Command, Setting


def text(plain: str) -> str:
    """Lines that print as they read, but for `code`, which is bold."""
    escaped = plain.replace("\\", r"\e").replace("~", r"\(ti").replace('"', r"\(dq")
    escaped = re.sub(r"(?<!\w)--?\w[\w-]*", lambda flag: flag[0].replace("-", r"\-"), escaped)
    escaped = re.sub(r"[^\0-\x7f]", lambda letter: rf"\[u{ord(letter[0]):04X}]", escaped)
    escaped = re.sub(r"`([^`]*)`", r"\\fB\1\\fR", escaped)
    return re.sub(r"^(?=[.'])", r"\\&", escaped, flags=re.MULTILINE)


def description(command: Command) -> str:
    return "\n".join(f".PP\n{text(paragraph)}" for paragraph in command.paragraphs)


def options(command: Command) -> str:
    lines = []
    for option in command.options:
        value = rf" \fI{text(option.value)}\fR" if option.value else ""
        lines += [".TP", text(f"`{option.name}`") + value, text(option.help)]
    return "\n".join(lines)


def commands(declared: list[Command]) -> str:
    return "\n".join(
        f'.SS "{text(each.usage)}"\n{description(each)}\n{options(each)}' for each in declared
    )


def settings(declared: list[Setting]) -> str:
    lines = []
    for section, members in itertools.groupby(declared, lambda setting: setting.section):
        lines.append(f'.SS "{text(section)}"')
        for setting in members:
            default = f" = {setting.default}" if setting.default else ""
            lines += [".TP", text(f"`{setting.name}`{default}"), text(setting.meaning), ".br"]
            lines.append(text(f"Allowed: {setting.allowed}. Changed by: {setting.changed_by}."))
    return "\n".join(lines)
