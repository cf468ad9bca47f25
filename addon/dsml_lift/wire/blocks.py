"""What Responses and Messages share: a reply made of numbered blocks, with lifted calls added at its end."""

from typing import Any

from dsml_lift.jsontext import Json
from dsml_lift.turn.request import Request
from dsml_lift.wire.entries import Block, Entry, Path, dig
from dsml_lift.wire.reader import Reader


class BlockReader(Reader):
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

    def close_blocks(self) -> None:
        for block in self.blocks:
            block.closed = True

    def leave_out_emptied(self, entry: Entry, path: Path, listed: list[Block]) -> None:
        """In an event or body that lists whole blocks by position."""

        def leave_out(data: Json) -> None:
            gone = {n for n, block in enumerate(listed) if block.left_out or (block.optional and block.is_emptied)}
            items = dig(data, path)
            items[:] = [item for n, item in enumerate(items) if n not in gone]

        if any(block.is_emptied for block in listed):
            entry.changes += (leave_out,)
