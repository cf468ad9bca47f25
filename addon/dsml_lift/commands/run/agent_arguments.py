"""Reads and adds options among an agent's arguments. What follows `--` is no option."""


def split_option(arguments: list[str], *names: str) -> tuple[list[str], list[str]]:
    """The option's values, and the other arguments."""
    values, others, words = [], [], iter(arguments)
    for word in words:
        name, _, value = word.partition("=")
        if word == "--":
            others += [word, *words]
        elif word in names:
            values.append(next(words, ""))
        elif name in names:
            values.append(value)
        else:
            others.append(word)
    return values, others


def option_value(arguments: list[str], *names: str) -> str:
    """The last one, or nothing."""
    values, _ = split_option(arguments, *names)
    return values[-1] if values else ""


def with_options(arguments: list[str], options: list[str]) -> list[str]:
    """Puts them after the user's own."""
    own, rest = split_at_dashes(arguments)
    return [*own, *options, *rest]


def split_at_dashes(arguments: list[str]) -> tuple[list[str], list[str]]:
    """The second part starts with `--`, or is empty."""
    end = arguments.index("--") if "--" in arguments else len(arguments)
    return arguments[:end], arguments[end:]
