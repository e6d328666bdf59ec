"""Works out which rows a batch of sequences really needs. A row is one position's way through the blocks.

Sequences share the rows of a common prefix. Those with the same prompt also share all that lies before their first
edit in depth, so a sequence's own rows are born late, as copies. Depth is counted in block boundaries: boundary 2L is
the entrance of block L, and 2L + 1 its exit.
"""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from eve_runner.engine.kernels.attention import padded
from eve_runner.engine.passes.hooks import OUTPUT, Edit, HookPoint, TokenSequence


def boundary_of(point: HookPoint) -> int:
    assert point.layer is not None
    return 2 * point.layer + (point.location == OUTPUT)


def first_edit(sequence: TokenSequence) -> tuple[int, int]:
    """Return the earliest boundary and the earliest position at which an edit in a block reaches the prompt."""
    edits = [hook for hook in sequence.hooks if isinstance(hook, Edit) and hook.point.layer is not None]
    edits = [edit for edit in edits if edit.positions[0] < len(sequence.tokens)]
    boundary = min((boundary_of(edit.point) for edit in edits), default=0)
    return boundary, min((edit.positions[0] for edit in edits), default=len(sequence.tokens))


class BatchRows:
    """Arrays with an entry for each row, in order of birth, and each sequence's context: its row at each position.

    Contexts past the sequences' own belong to the unedited prompts from which sequences branch.
    """

    def __init__(self, sequences: Sequence[TokenSequence]) -> None:
        rows: list[tuple[int, int, int, int, int]] = []
        trie: dict[tuple[int, int], int] = {}
        contexts: list[list[int]] = [[] for _ in sequences]

        def shared(tokens: Sequence[int], owner: int) -> list[int]:
            path, row = [], -1
            for position, token in enumerate(tokens):
                row = trie.setdefault((row, token), len(rows))
                if row == len(rows):
                    rows.append((token, position, owner, 0, row))
                path.append(row)
            return path

        prompts = [tuple(sequence.tokens) for sequence in sequences]
        trunks = {}
        for prompt, count in Counter(prompts).items():
            if count > 1:
                trunks[prompt] = shared(prompt, len(contexts))
                contexts.append(trunks[prompt])
        for number, (sequence, prompt) in enumerate(zip(sequences, prompts, strict=True)):
            boundary, start = first_edit(sequence)
            trunk = trunks.get(prompt)
            contexts[number] = trunk[:start] if trunk else shared(prompt[:start], number)
            for position in range(start, len(prompt)):
                contexts[number].append(len(rows))
                birth = (boundary, trunk[position]) if trunk and boundary else (0, len(rows))
                rows.append((prompt[position], position, number, *birth))

        table = np.array(rows)
        order = table[:, 3].argsort(kind="stable")
        renumbered = order.argsort()
        self.token, self.position, self.owner, self.boundary, origin = table[order].T.copy()
        self.origin = renumbered[origin]
        """The row that each is copied from at birth. Those born at boundary 0 are their own."""
        longest = max(map(len, prompts))
        self.contexts = np.zeros((len(contexts), padded(longest)), np.int64)
        for number, context in enumerate(contexts):
            self.contexts[number, : len(context)] = renumbered[context]

    def born_by(self, boundary: int) -> int:
        return int(self.boundary.searchsorted(boundary, side="right"))
