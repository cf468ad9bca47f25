from tests.support.cases import protocols_of
from tests.support.inprocess import run


def as_decided(case):
    """A case that may stay text gets the expectation that goes with what the reader does."""
    stays = case.get("may_stay_text") and not run(case, protocols_of(case)[0])[0].calls
    return case | {"expect": {"calls": [], "text": case["content"]}, "warns": True} if stays else case
