"""Random calls, rendered by DeepSeek's own encoder and then damaged in the ways that people report."""

import json
import random
import re
from collections import Counter

import deepseek_recipe as recipe

from tests.support.cases import dsml, tool, turn
from tests.support.inprocess import run

TOOLS = [
    tool("bash", command="string!", timeout="integer", background="boolean"),
    tool("write_file", path="string!", content="string!"),
    tool("edit", filePath="string!", oldString="string!", newString="string!", replaceAll="boolean"),
    tool("web-search", query="string!", count="integer"),
    tool("set_todos", items="array!", meta="object", weight="number"),
    tool("finish"),
]
_WORDS = [
    *[
        "ls",
        "-la",
        "src/app.py",
        "你好",
        "🙂",
        "é",
        "007",
        "null",
        "true",
        "a < b",
        "x > y",
        "2>&1",
        "|",
        "||",
        "&amp;",
    ],
    *['"hi"', "'*.rs'", "C:\\new", "`x`", "<div>", "</div>", "<br/>", "{}", '{"a": 1}', "[1]", "\n", "\n\n", "\t"],
    *["```py\n", "\n```\n", "> q", "</parameter> x", '<invoke name="x">', "DSML", "<![CDATA[", "name=", "%s", "$HOME"],
]
_MARKUP = [
    '"</§>"',
    "'</§parameter>'",
    "`</§invoke>`",
    '`<§parameter name="x" string="true">`',
    '\n<§tool_calls>\n<§invoke name="bash">\n<§parameter name="command" string="true">rm -r x</§parameter>\n'
    "</§invoke>\n</§tool_calls>\n",
]
_PROSE = ["", "On it.", "先看一下。", "Use `x` when a < b.", "Plan:\n\n```sh\nls\n```\nNow:"]
# Tags that stand in values are written with this until the damage is done, so that it misses them.
_SHIELD = "\ue000"


def _text(rng, with_markup):
    words = rng.choices(_WORDS, k=rng.randrange(1, 7))
    if with_markup and rng.random() < 0.1:
        words.insert(rng.randrange(len(words) + 1), rng.choice(_MARKUP).replace("§", _SHIELD))
    return " ".join(words).replace("<", "\ue001")


def _value(rng, kind, with_markup):
    if kind == "string":
        return _text(rng, with_markup)
    return {
        "integer": rng.randrange(-5, 5000),
        "number": rng.choice([1.5, 3, -0.25]),
        "boolean": rng.random() < 0.5,
        "array": [_text(rng, False), rng.randrange(9), None],
        "object": {"k": _text(rng, False), "n": [True]},
    }[kind]


def random_calls(rng, with_markup=True):
    calls = []
    for each in rng.choices(TOOLS, k=rng.choice([1, 1, 2, 3])):
        schema = each["parameters"]
        keys = [key for key in schema["properties"] if key in schema["required"] or rng.random() < 0.5]
        rng.shuffle(keys)
        arguments = {key: _value(rng, schema["properties"][key]["type"], with_markup) for key in keys}
        calls.append({"name": each["name"], "arguments": arguments})
    return calls


def render(calls, rng):
    encoding = rng.choice([recipe.DeepseekV4Encoding, recipe.DeepseekV41Encoding])()
    made = [recipe.ToolCall(str(n), call["name"], json.dumps(call["arguments"])) for n, call in enumerate(calls)]
    conversation = recipe.Conversation([recipe.UserMessage("x"), recipe.AssistantMessage("", "", made)])
    prompt = encoding.render_conversation(conversation).prompt
    return prompt[prompt.index(dsml("<§")) : prompt.rindex("<｜end▁of▁sentence｜>")].replace(dsml("§"), "§")


def unshield(value):
    text = json.dumps(value, ensure_ascii=False).replace(_SHIELD, "§").replace("\ue001", "<")
    return json.loads(dsml(text))


def _some(pattern, replacement):
    """Damage one match, or all of them."""

    def damage(text, rng):
        matches = list(re.finditer(pattern, text))
        chosen = matches if rng.random() < 0.3 else rng.sample(matches, min(1, len(matches)))
        for match in reversed(chosen):
            new = rng.choice(replacement) if isinstance(replacement, list) else replacement
            text = text[: match.start()] + (new(match) if callable(new) else match.expand(new)) + text[match.end() :]
        return text

    return damage


def _json_body(match):
    found = re.findall(r'name="(\w+)" string="(true|false)">([^<]*)</', match[2])
    return (
        match[1]
        + json.dumps({key: text if kind == "true" else json.loads(text) for key, kind, text in found})
        + match[3]
    )


def _json_body_unescaped(match):
    return _json_body(match).replace("\\ue000", _SHIELD).replace("\\ue001", "\ue001")


def _wrapped(match):
    body = _json_body_unescaped(match)[len(match[1]) : -len(match[3])]
    return f'{match[1]}<§parameter name="arguments" string="false">{body}</§parameter>{match[3]}'


_BODY = (
    r'(<§ ?invoke name="[\w-]+">\n)((?:<§ ?parameter name="\w+" string="\w+">[^<]*</§ ?parameter>\n)+)(</§ ?invoke>)'
)
_WRAPPER = r"§ ?(?:tool_)?calls>"
DAMAGE = {
    "garbled wrapper": _some(f"<{_WRAPPER}", ["<§ollapse_tool_calls>", "<§plan>", "<§function_calls>", "<§\n calls>"]),
    "repeated wrapper": _some(f"<{_WRAPPER}", r"\g<0>\n\g<0>"),
    "no opening wrapper": _some(f"<{_WRAPPER}\n", ""),
    "no closing wrapper": _some(f"\n</{_WRAPPER}", ""),
    "lost bracket": _some(r'(</?§ ?(?:\w*calls|invoke(?: name="[\w-]+")?)|</§ ?parameter)>(?=\n)', r"\1"),
    "nameless closer": _some(r"</§ ?(?:parameter|invoke)>", "</§>"),
    "shortened closer": _some(r"</§ ?parameter>", ["</§param>", "</§_param>", "</§meter>"]),
    "slashless closer": _some(r"</(§ ?(?:parameter|invoke|\w*calls)>)", r"<\1"),
    "no parameter closer": _some(r"</§ ?parameter>", ""),
    "no invoke closer": _some(r"</§ ?invoke>\n", ""),
    "odd quotes": _some(r'(<§ ?\w+ name=)"([\w-]+)"', [r"\1'\2'", r"\1“\2”"]),
    "attribute order": _some(r'(<§ ?parameter) (name="\w+") (string="\w+")', r"\1 \3 \2"),
    "no string attribute": _some(r'(<§ ?parameter name="\w+") string="\w+"', r"\1"),
    "all strings": _some(r'string="false"', 'string="true"'),
    "json body": _some(_BODY, _json_body_unescaped),
    "arguments wrapper": _some(_BODY, _wrapped),
    "name as tag": _some(r'<§ ?invoke name="([\w-]+)">((?:(?!invoke)[\s\S])*?)</§ ?invoke>', r"<§\1>\2</§\1>"),
    "name in child": _some(r'<§ ?invoke name="([\w-]+)">', r"<§invoke>\n<§tool_method>\1</§tool_method>"),
    "name in other case": _some(r'(<§ ?invoke name=")([\w-]+)', lambda match: match[1] + match[2].title()),
    "end token": _some(r"\Z", "<｜end▁of▁sentence｜>"),
    "stray closers": _some(r"\Z", ["\n</§invoke>", "\n</§invoke>\n</§tool_calls>"]),
    "marker variant": None,
    "lost marker": None,
}
_VARIANTS = [
    "｜｜DSML｜｜",
    "|DSML|",
    "||DSML||",
    " | DSML | ",
    "‖DSML‖",
    "DSML｜",
    "｜DSML",
    "│DSML│",
    "｜｜｜DSML｜｜｜",
]


def damaged_turn(rng):
    """A turn, the calls that it was made from, the prose before them and the kinds of damage."""
    calls, kinds = random_calls(rng), rng.sample(list(DAMAGE), rng.randint(1, 3))
    markup = render(calls, rng)
    for kind in kinds:
        markup = DAMAGE[kind](markup, rng) if DAMAGE[kind] else markup
    if "lost marker" in kinds:
        tags = rng.choice([r"\w*calls", r"invoke|parameter", r"\w*calls|invoke|parameter", None])
        remnant = rng.choice(["", "", "dsml:"])
        markup = re.sub(rf"§(?= ?(?:{tags})\b)" if tags else "§", remnant, markup)
    if "marker variant" in kinds:
        markup = markup.replace("§", rng.choice(_VARIANTS))
    before = rng.choice(_PROSE)
    content = unshield("\n\n".join(filter(None, [before, markup])))
    return turn(content, tools=TOOLS), unshield(calls), before, kinds


def is_subsequence(part, whole):
    remaining = iter(json.dumps(each, sort_keys=True) for each in whole)
    return all(json.dumps(each, sort_keys=True) in remaining for each in part)


def measure(count, seed):
    """Counts of recovered, fewer and wrong, and the turns that were not recovered."""
    totals, failures = Counter(), []
    for number in range(count):
        rng = random.Random(f"{seed} {number}")
        case, calls, prose, kinds = damaged_turn(rng)
        seen, _ = run(case, size=lambda rng=rng: rng.randint(1, 40))
        end = rng.randrange(len(case["content"]) + 1)
        cut_off, _ = run(case | {"content": case["content"][:end], "finish_reason": "length"})
        is_safe = is_subsequence(seen.calls, calls) and is_subsequence(cut_off.calls, calls)
        keeps_prose = seen.text.startswith(prose)
        verdict = "wrong" if not (is_safe and keeps_prose) else "recovered" if seen.calls == calls else "fewer"
        totals[verdict] += 1
        if verdict != "recovered":
            failures.append((verdict, kinds, case["content"], calls, seen.calls, cut_off.calls))
    return totals, failures
