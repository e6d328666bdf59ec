"""Which rows a batch of tracks really needs. A row is one position's way through the blocks.

Tracks share the rows of a common prefix. Tracks with the same prompt also share all that lies before their first edit
in depth, so a track's own rows are born late, as copies. Depth is counted in gates: gate 2L is the entrance of block
L, and gate 2L + 1 its exit.
"""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from eve_runner.engine.kernels.attention import padded
from eve_runner.engine.passes.hooks import OUTPUT, Edit, HookPoint, TokenSequence


def gate_of(point: HookPoint) -> int:
    assert point.layer is not None
    return 2 * point.layer + (point.location == OUTPUT)


def first_edit(track: TokenSequence) -> tuple[int, int]:
    """The earliest gate and the earliest position at which edits to its blocks reach the prompt's rows."""
    edits = [tap for tap in track.taps if isinstance(tap, Edit) and tap.point.layer is not None]
    edits = [edit for edit in edits if edit.positions[0] < len(track.tokens)]
    gate = min((gate_of(edit.point) for edit in edits), default=0)
    return gate, min((edit.positions[0] for edit in edits), default=len(track.tokens))


class Rows:
    """Arrays with an entry for each row, in order of birth, and each track's context: its row at each position.

    Contexts past the tracks' own belong to the unedited prompts from which tracks branch.
    """

    def __init__(self, tracks: Sequence[TokenSequence]) -> None:
        rows: list[tuple[int, int, int, int, int]] = []
        trie: dict[tuple[int, int], int] = {}
        contexts: list[list[int]] = [[] for _ in tracks]

        def shared(tokens: Sequence[int], owner: int) -> list[int]:
            path, row = [], -1
            for position, token in enumerate(tokens):
                row = trie.setdefault((row, token), len(rows))
                if row == len(rows):
                    rows.append((token, position, owner, 0, row))
                path.append(row)
            return path

        prompts = [tuple(track.tokens) for track in tracks]
        trunks = {}
        for prompt, count in Counter(prompts).items():
            if count > 1:
                trunks[prompt] = shared(prompt, len(contexts))
                contexts.append(trunks[prompt])
        for number, (track, prompt) in enumerate(zip(tracks, prompts, strict=True)):
            gate, start = first_edit(track)
            trunk = trunks.get(prompt)
            contexts[number] = trunk[:start] if trunk else shared(prompt[:start], number)
            for position in range(start, len(prompt)):
                contexts[number].append(len(rows))
                birth = (gate, trunk[position]) if trunk and gate else (0, len(rows))
                rows.append((prompt[position], position, number, *birth))

        table = np.array(rows)
        order = table[:, 3].argsort(kind="stable")
        renumbered = order.argsort()
        self.token, self.position, self.owner, self.gate, origin = table[order].T.copy()
        self.origin = renumbered[origin]
        """The row that each is copied from at birth. Those born at gate 0 are their own."""
        longest = max(map(len, prompts))
        self.contexts = np.zeros((len(contexts), padded(longest)), np.int64)
        for number, context in enumerate(contexts):
            self.contexts[number, : len(context)] = renumbered[context]

    def born_by(self, gate: int) -> int:
        return int(self.gate.searchsorted(gate, side="right"))
