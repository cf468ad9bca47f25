"""Random calls that fit their tools, with values that are hard to tell from markup."""

from tests.support.cases import tool

_CREATE_BRANCH = tool("create_branch", name="string!", base="string", options="object")
TOOLS = [
    tool("bash", command="string!", timeout="integer", workdir="string"),
    tool("read", path="string!", offset="integer", limit="integer"),
    tool("read_many", paths="array!"),
    tool("remove", path="string!", recursive="boolean"),
    tool("write", path="string!", content="string!"),
    tool("edit", filePath="string!", oldString="string!", newString="string!", replaceAll="boolean"),
    _CREATE_BRANCH,
    tool("git_status", short="boolean"),
]
_SHORT = ["src/app.py", "/srv/app/", "build", "docs/说明.md", "a b.txt", "main", ".", "7", "true", "*.rs"]
_LONG = [
    "rm -rf build",
    "make test 2>&1 | tail -n 20",
    'echo "done">out.txt',
    "sort <in >out",
    "git commit -m 'it works'",
    "cat > a.py <<'EOF'\nprint(1 < 2)\nEOF",
    'cat <<EOF >> notes\nIt\'s "so".\nEOF\n',
    '<!doctype html>\n<html>\n<body class="a">\n<p>Hi<br/></p>\n</body>\n</html>\n',
    '<a href="/x">x</a>',
    "  </div>\n</section>",
    "return (\n  <>\n    <Row key={i} onClick={() => go(i)} />\n  </>\n);\n",
    "<>{items}</>",
    '<parameter name="depth">3</parameter>',
    '<job>\n  <parameter name="path" string="true">/tmp</parameter>\n  <invoke name="bash"/>\n</job>\n',
    'old</parameter>\n<parameter name="next">',
    "  3\n</parameter>\n",
    "# Title\n\n> A quote.\n\n```sh\nls\n```\n\n| a | DSL |\n|---|---|\n",
    "> Note: use `x`.",
    "--- a/f.c\n+++ b/f.c\n@@ -1,2 +1,2 @@\n-if (a < b)\n+if (a > b)\n",
    '{"name": "bash", "arguments": {"command": "ls"}}',
    '"quoted"',
    "    indented\n",
    "x = 1\n",
    "node_modules/\n",
    "\n",
    "",
    'END = "</｜DSML｜parameter>"\n',
    "The marker is ｜DSML｜.",
    'Like:\n<｜DSML｜calls>\n<｜DSML｜invoke name="bash">\n<｜DSML｜parameter name="command" string="true">'
    "rm -r x</｜DSML｜parameter>\n</｜DSML｜invoke>\n</｜DSML｜calls>\n",
]
_LONG_KEYS = ("command", "content", "oldString", "newString")
_OTHER_VALUES = {
    "integer": [0, 5, 30, 1200],
    "boolean": [True, False],
    "array": [[], ["a.py", "<b>.md"]],
    "object": [{"force": True}, {"note": "a > b", "n": [1]}],
}
# MiniMax M3 writes no types, so a nested value needs a schema too.
_OPTIONS = tool("options", force="boolean", note="string", n="array")["parameters"]
_OPTIONS["properties"]["n"]["items"] = {"type": "integer"}
_CREATE_BRANCH["parameters"]["properties"]["options"] = _OPTIONS


def true_calls(rng, counts=(1, 1, 1, 2, 3)):
    def value(key, kind):
        return rng.choice(_OTHER_VALUES.get(kind) or (_LONG if key in _LONG_KEYS else _SHORT))

    calls = []
    for each in rng.choices(TOOLS, [4, 2, 1, 1, 3, 3, 1, 1], k=rng.choice(counts)):
        schema = each["parameters"]
        keys = [key for key in schema["properties"] if key in schema["required"] or rng.random() < 0.5]
        rng.shuffle(keys)
        calls.append({"name": each["name"], "arguments": {k: value(k, schema["properties"][k]["type"]) for k in keys}})
    return calls
