"""Keeps a stream's block indexes and sequence numbers free of gaps, when events are added or left out."""

from dsml_lift.common.jsontext import Json
from dsml_lift.wire.entries import Block

SEQUENCE = "sequence_number"


class Numbering:
    """It is told of events in the order in which the client gets them."""

    def __init__(self, index_key: str) -> None:
        self.index_key = index_key
        # From the first change on, blocks get our indexes in place of upstream's.
        self.is_ours = False
        # Even an event that is otherwise unchanged may now need other numbers.
        self.differs = False
        self._next_index = 0
        # The events that were added, less those that were left out.
        self._shift = 0

    def open(self, block: Block) -> None:
        """The client is about to hear of the block, if it has not yet."""
        if block.sent_index is not None:
            return
        block.optional = False
        if block.index is None or self.is_ours:
            block.sent_index = self._next_index
        else:
            block.sent_index = block.index
        self._next_index = max(self._next_index, block.sent_index) + 1
        self.differs |= block.index not in (None, block.sent_index)

    def leave_out(self, event: bytes) -> None:
        self.is_ours = True
        if SEQUENCE.encode() in event:
            self._shift -= 1
            self.differs = True

    def added(self, event: Json, following: Json) -> Json:
        """An event of ours with its numbers. Where its index belongs, it holds its Block."""
        event = dict(event)
        if isinstance(block := event.get(self.index_key), Block):
            self.open(block)
            event[self.index_key] = block.sent_index
        if isinstance(following.get(SEQUENCE), int):
            event[SEQUENCE] = following[SEQUENCE] + self._shift
            self._shift += 1
            self.differs = True
        return event

    def renumber(self, data: Json, block: Block | None) -> bool:
        """For one of upstream's events. True if that changed it."""
        sequence, index = data.get(SEQUENCE), data.get(self.index_key)
        if isinstance(sequence, int):
            data[SEQUENCE] += self._shift
        if block and isinstance(index, int):
            data[self.index_key] = block.sent_index
        return (sequence, index) != (data.get(SEQUENCE), data.get(self.index_key))
