"""The command line's grammar and help, made from the settings classes without importing JAX."""

import argparse
import re
from collections.abc import Mapping
from typing import Any, NoReturn

from canter.agents.algorithm import Algorithm
from canter.agents.registry import BUILT_IN, name_of
from canter.errors import UsageError
from canter.reporting.settings import DreamSettings, OptionsSettings, ReportSettings, WatchSettings
from canter.settings import Code, Duration, Field, Settings, flag, show, suggest_setting
from canter.sweeping.settings import Machines
from canter.training.settings import EvaluationSettings, PolicyChoice, RunSettings

COMMANDS = {
    "train": "Train an agent on an environment.",
    "resume": "Continue a run from its checkpoints.",
    "eval": "Play a policy or a baseline, and report its returns.",
    "record": "Write a policy's episodes to a file, as demonstrations.",
    "watch": "Film a policy's episodes.",
    "export": "Write a policy as ONNX, and check it under onnxruntime.",
    "report": "Compare runs in one page.",
    "sweep": "Train a grid of settings, or search for the best.",
    "check": "Look for the usual mistakes in an environment, and measure its speed.",
    "dream": "Draw the real future beside the one that a run's world model imagines.",
    "options": "Draw the options that a run of option-critic has learned.",
}
_METAVARS = {int: "N", float: "X", str: "NAME", Duration: "TIME", Code: "MODULE:NAME"}
_ENV_HELP = "A Gymnasium id such as CartPole-v1 or my_module:MyEnv-v0, or canter/CartPole-v1."


def _setting_name(option: str) -> str:
    return option.lstrip("-").replace("-", "_")


class Parser(argparse.ArgumentParser):
    """Leaves out what was not typed, so that it cannot hide a config file or a preset."""

    def __init__(self, **options: Any) -> None:
        super().__init__(allow_abbrev=False, argument_default=argparse.SUPPRESS, **options)
        self._negative_number_matcher = re.compile(r"-\.?\d")  # Also -1e-3.

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message[0].upper()}{message[1:]}. See `{self.prog} --help`.")

    def read(self, words: list[str]) -> dict[str, Any]:
        known = [option for action in self._actions for option in action.option_strings]
        tidied = []
        for word in words:
            if word.startswith("--") and word != "--":
                name, equals, value = word.partition("=")
                if (name := name.replace("_", "-")) not in known:
                    meant = suggest_setting(_setting_name(name), map(_setting_name, known))
                    hint = f"Did you mean {flag(meant)}?" if meant else f"See `{self.prog} --help`."
                    raise UsageError(f"{name} is not an option of `{self.prog}`. {hint}")
                word = name + equals + value
            tidied.append(word)
        return vars(self.parse_intermixed_args(tidied))


def top_parser() -> Parser:
    commands = "\n".join(f"  {name:<8} {text}" for name, text in COMMANDS.items())
    parser = Parser(
        prog="canter",
        usage="canter COMMAND ...",
        description=f"Fast deep reinforcement learning.\n\ncommands:\n{commands}",
        epilog="Try `canter train ppo CartPole-v1`. `canter COMMAND --help` explains a command.",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="store_true", help="show Canter's version")
    return parser


def _add_settings(parser: Parser, title: str, fields: Mapping[str, Field], **group: Any) -> None:
    section = parser.add_argument_group(title, **group)
    for name, field in fields.items():
        options: dict[str, Any] = {}
        if field.kind is bool:
            options["action"] = argparse.BooleanOptionalAction
        else:
            kind = _METAVARS[field.kind]
            options["metavar"] = "|".join(field.choices) or kind
            options["nargs"] = "*" if field.many else None
        text = f"{field.help} (default: {show(field.default)})".replace("%", "%%")
        section.add_argument(flag(name), help=text, **options)


def _command(name: str, usage: str, detail: str = "", builds_env: bool = True) -> Parser:
    parser = Parser(
        prog=f"canter {name}", usage=f"%(prog)s {usage}", description=f"{COMMANDS[name]} {detail}"
    )
    parser.add_argument(
        "--json", action="store_true", help="Print the result to standard output, as one object."
    )
    if not builds_env:
        return parser
    parser.add_argument(
        "--env-arg",
        dest="env_args",
        action="extend",
        nargs=1,
        metavar="NAME=VALUE",
        help="A literal argument for the environment. Repeatable.",
    )
    parser.add_argument(
        "--wrapper",
        dest="wrappers",
        action="append",
        metavar="MODULE:CLASS",
        help="A Gymnasium wrapper, such as 'my_module:Tax(rate=5)'. Repeatable, innermost first.",
    )
    parser.add_argument(
        "--reward-from", metavar="FIELD", help="Take the reward from this field of info."
    )
    return parser


def _add_quiet(parser: Parser) -> None:
    parser.add_argument(
        "--quiet", dest="progress", action="store_false", help="Do not show progress."
    )


def _add_training(parser: Parser, algorithm: type[Algorithm] | None) -> None:
    _add_quiet(parser)
    _add_settings(parser, "the run", RunSettings.fields())
    seen: dict[str, Field] = {}
    for cls in [algorithm] if algorithm else BUILT_IN.values():
        fields = {name: field for name, field in cls.fields().items() if name not in seen}
        about = (
            f"{(cls.__doc__ or '').splitlines()[0]} Presets: {', '.join(cls.presets) or 'none'}."
        )
        about += f" `canter train {name_of(cls)} --help` lists its settings." if seen else ""
        _add_settings(parser, name_of(cls), fields, description=about.replace("%", "%%"))
        seen |= fields


def train_parser(algorithm: type[Algorithm] | None) -> Parser:
    parser = _command(
        "train",
        "ALGORITHM ENV [--SETTING VALUE]...",
        "Flags beat the config file, which beats the preset, which beats the defaults. "
        "A default of auto follows from the spaces and the budget.",
    )
    names = f"{', '.join(BUILT_IN)}, or your own as my_module:MyAgent."
    parser.add_argument("algorithm", nargs="?", metavar="ALGORITHM", help=names)
    parser.add_argument("env", nargs="?", metavar="ENV", help=_ENV_HELP)
    parser.add_argument("--out", metavar="RUN", help="The run's folder. (default: under runs/)")
    parser.add_argument("--preset", metavar="NAME", help="A published set of settings.")
    parser.add_argument(
        "--config", metavar="FILE", help="A TOML file of settings, such as a run's config.toml."
    )
    _add_training(parser, algorithm)
    return parser


def resume_parser(algorithm: type[Algorithm] | None) -> Parser:
    parser = _command(
        "resume",
        "RUN [--steps N] [--SETTING VALUE]...",
        "--steps is the new total. Settings keep their values unless given. Numbers such as "
        "--learning-rate may change; whatever shapes the network or the data may not.",
    )
    parser.add_argument("run", metavar="RUN", help="The run's folder.")
    parser.add_argument("--env", help="The environment, if the run was given one in Python.")
    _add_training(parser, algorithm)
    return parser


def _add_player(parser: Parser, kinds: str) -> None:
    parser.add_argument("policy", metavar="RUN_OR_POLICY", help=kinds)
    for name in ("agent", "encoder"):
        text = f"Your own {name}, for a policy file that was made with it."
        parser.add_argument(flag(name), metavar="MODULE:NAME", help=text)
    _add_settings(parser, "within a run", PolicyChoice.fields())


def _playing_parser(name: str, usage: str, settings: type[Settings], formats: str = "") -> Parser:
    parser = _command(name, f"RUN_OR_POLICY {usage}")
    _add_player(parser, "A run's folder, a policy file, random, or my_module:function.")
    if formats:
        parser.add_argument("--out", metavar="FILE", required=True, help=formats)
    parser.add_argument("--env", help=f"{_ENV_HELP} (default: the one trained on)")
    _add_settings(parser, "episodes", settings.fields())
    return parser


def eval_parser() -> Parser:
    usage = "[--episodes N] [--seed S] [--env ENV] [--against POLICY]"
    parser = _playing_parser("eval", usage, EvaluationSettings)
    text = "Another player of any of those kinds, to compare with on the same episodes."
    parser.add_argument("--against", metavar="POLICY", help=text)
    return parser


def record_parser() -> Parser:
    formats = "An .npz or .hdf5 file in D4RL's layout or, without a suffix, a folder for Minari."
    return _playing_parser("record", "--episodes N --out FILE", EvaluationSettings, formats)


def watch_parser() -> Parser:
    return _playing_parser("watch", "--out FILE", WatchSettings, "An .mp4 or a .gif.")


def export_parser() -> Parser:
    parser = _command("export", "RUN_OR_POLICY --out FILE.onnx", builds_env=False)
    _add_player(parser, "A run's folder or a policy file.")
    parser.add_argument("--out", metavar="FILE", required=True, help="An .onnx file.")
    return parser


def report_parser() -> Parser:
    parser = _command("report", "RUN... --out FILE.html", "They may still be training.", False)
    parser.add_argument("runs", nargs="+", metavar="RUN", help="A run's or a sweep's folder.")
    formats = "A page (.html), its charts (.png, .svg, .pdf) or its table (.csv, .json)."
    parser.add_argument("--out", metavar="FILE", required=True, help=formats)
    _add_settings(parser, "scores", ReportSettings.fields())
    return parser


def sweep_parser() -> Parser:
    parser = _command(
        "sweep", "FILE --out DIR [--ray ADDRESS]", "Running it again continues.", False
    )
    parser.add_argument("file", metavar="FILE", help="TOML: settings, with [grid] or [search].")
    parser.add_argument("--out", metavar="DIR", required=True, help="The folder for the trials.")
    _add_quiet(parser)
    _add_settings(parser, "machines", Machines.fields())
    return parser


def check_parser() -> Parser:
    parser = _command("check", "ENV", "The status is 2 if it finds an error.")
    parser.add_argument("env", metavar="ENV", help=_ENV_HELP)
    _add_settings(parser, "spaces", {"observation_keys": RunSettings.fields()["observation_keys"]})
    return parser


def _drawing_parser(name: str, algorithm: str, formats: str, settings: type[Settings]) -> Parser:
    parser = _command(name, "RUN --out FILE")
    parser.add_argument("run", metavar="RUN", help=f"The folder of a run of {algorithm}.")
    parser.add_argument("--out", metavar="FILE", required=True, help=formats)
    parser.add_argument("--env", help=f"{_ENV_HELP} (default: the one trained on)")
    _add_settings(parser, "what is played", settings.fields())
    return parser


def dream_parser() -> Parser:
    formats = "A .png, .svg, .pdf or .jpg, or a moving .gif."
    return _drawing_parser("dream", "dreamer", formats, DreamSettings)


def options_parser() -> Parser:
    formats = "A .png, .svg, .pdf or .jpg."
    return _drawing_parser("options", "option-critic", formats, OptionsSettings)


FIXED_PARSERS = {  # Those whose options do not depend on an algorithm.
    "eval": eval_parser,
    "record": record_parser,
    "watch": watch_parser,
    "export": export_parser,
    "report": report_parser,
    "sweep": sweep_parser,
    "check": check_parser,
    "dream": dream_parser,
    "options": options_parser,
}
