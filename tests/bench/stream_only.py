"""The baseline: mitmdump that streams and does nothing else."""


def responseheaders(flow):
    flow.response.stream = True
