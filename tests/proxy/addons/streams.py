"""Someone else's addon, which takes the `.stream` slot."""


def responseheaders(flow):
    flow.response.stream = lambda chunk: chunk.replace(b'"List', b'"LIST')
