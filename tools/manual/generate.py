"""Fills the templates of the man pages and completion scripts from the built programs."""

import argparse
import re
from pathlib import Path

import declared
import roff
import shells


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("luckyd", "lucky", "settings_dir", "doc_dir"):
        parser.add_argument(name)
    parser.add_argument("--templates", nargs="+", type=Path, required=True)
    parser.add_argument("--outputs", nargs="+", type=Path, required=True)
    args = parser.parse_args()

    daemon = declared.read_command("luckyd", args.luckyd)
    commands = declared.read_commands(args.lucky)
    settings = declared.read_settings(args.luckyd)
    parts = {
        "VERSION": declared.output(args.luckyd, "--version").strip(),
        "SETTINGS_DIR": roff.text(args.settings_dir),
        "DOC_DIR": roff.text(args.doc_dir),
        "DAEMON_USAGE": roff.text(daemon.usage),
        "DAEMON_DESCRIPTION": roff.description(daemon).removeprefix(".PP\n"),
        "DAEMON_OPTIONS": roff.options(daemon),
        "COMMANDS": roff.commands(commands),
        "SETTINGS": roff.settings(settings),
        "COMMAND_NAMES": " ".join(each.name for each in commands),
        "SETTING_CASES": shells.setting_cases(settings),
        "BASH_CASES": shells.bash_cases([daemon, *commands], settings),
        "ZSH_CASES": shells.zsh_cases([daemon, *commands], settings),
        "ZSH_COMMANDS": shells.zsh_commands(commands),
    }
    for template, output in zip(args.templates, args.outputs):  # noqa: B905 (Python 3.9)
        filled = re.sub(r"@([A-Z_]+)@", lambda name: parts[name[1]], template.read_text("utf-8"))
        output.write_text(filled, "utf-8")


if __name__ == "__main__":
    main()
