"""What Responses and Messages share: a reply made of numbered blocks, with lifted calls added at its end."""

from typing import Any

from dsml_lift.common.channel import Channel
from dsml_lift.common.jsontext import Json
from dsml_lift.request.request import Request
from dsml_lift.turn.native_gate import NativeCall
from dsml_lift.turn.turn import Turn
from dsml_lift.wire.codec import Codec
from dsml_lift.wire.entries import Block, Entry, Path, dig


class BlockCodec(Codec):
    def __init__(self, request: Request) -> None:
        super().__init__(request)
        self.blocks: list[Block] = []
        self._by_index: dict[int, Block] = {}

    def add_block(self, index: Any, kind: str, is_text: bool) -> Block:
        self.blocks.append(block := Block(index if isinstance(index, int) else None, kind, optional=is_text))
        if block.index is not None:
            self._by_index[block.index] = block
        return block

    def block_at(self, index: Any) -> Block | None:
        """The last one that was given this index."""
        return self._by_index.get(index) if isinstance(index, int) else None

    def close_block(self, block: Block) -> None:
        block.closed = True
        for slot in block.slots.values():
            if isinstance(slot.channel, NativeCall):
                slot.channel.end()

    def close_blocks(self) -> None:
        for block in self.blocks:
            block.closed = True

    def drop_natives(self, turn: Turn, dropped: set[Channel]) -> None:
        for block in self.blocks:
            block.dropped = any(slot.channel in dropped for slot in block.slots.values())

    def blocks_left_open(self) -> list[Block]:
        """Closes them, and returns those of which the client must be told."""
        were_open = [block for block in self.blocks if not block.closed]
        self.close_blocks()
        return [block for block in were_open if not block.is_left_out]

    def leave_out(self, entry: Entry, path: Path, listed: list[Block]) -> None:
        """In an event or body that lists whole blocks by position, drop those that the client does not get."""
        gone = {position for position, block in enumerate(listed) if block.is_left_out}

        def change(data: Json) -> None:
            items = dig(data, path)
            items[:] = [item for position, item in enumerate(items) if position not in gone]

        if gone:
            entry.changes += (change,)
