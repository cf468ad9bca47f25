"""What Responses and Messages share: a reply made of numbered blocks, with lifted calls added at its end."""

from dsml_lift.jsontext import Json
from dsml_lift.turn.request import Request
from dsml_lift.wire.entries import Block, Entry, Path, dig
from dsml_lift.wire.reply import Reply


class BlockReply(Reply):
    def __init__(self, request: Request, shortcuts: bool = True) -> None:
        super().__init__(request, shortcuts)
        self.blocks: dict[int, Block] = {}

    def add_block(self, index: int, kind: str, is_text: bool) -> Block:
        block = self.blocks[index] = Block(index, kind, optional=is_text)
        return block

    def block_of(self, data: Json, entry: Entry) -> Block | None:
        index = data.get(self.index_key)
        entry.block = self.blocks.get(index) if isinstance(index, int) else None
        return entry.block

    @property
    def next_index(self) -> int:
        return max(self.blocks, default=-1) + 1

    def close_blocks(self) -> None:
        for block in self.blocks.values():
            block.closed = True

    def rewrite_list(self, entry: Entry, path: Path, listed: dict[int, Block], calls: list[Json]) -> None:
        """In an event or body that lists whole blocks by position: leave out the emptied ones and add the calls."""

        def leave_out(data: Json) -> None:
            gone = {n for n, block in listed.items() if block.left_out or (block.optional and block.is_emptied)}
            items = dig(data, path)
            items[:] = [item for n, item in enumerate(items) if n not in gone]

        if any(block.is_emptied for block in listed.values()):
            entry.changes += (leave_out,)
        if calls:
            entry.extend(path, calls)
