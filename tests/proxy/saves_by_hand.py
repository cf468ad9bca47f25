"""An addon that saves each flow into the current folder by every command that the console and mitmweb have."""

from pathlib import Path

from mitmproxy import ctx


def response(flow):
    call, before = ctx.master.commands.call, flow.get_state()
    cuts = ["request.url", "request.header[authorization]"]
    call("save.file", [flow], "flows")
    call("save.file", [flow], "+appended")
    call("save.har", [flow], "har")
    call("cut.save", [flow], cuts, "cuts")
    for form in ("curl", "httpie", "raw_request"):
        call("export.file", form, flow, form)
    for name, text in {"export": call("export", "curl", flow), "cut": call("cut", [flow], cuts)}.items():
        Path(name).touch(0o600)
        Path(name).write_text(str(text))
    print("The flow is as it was:", flow.get_state() == before)
