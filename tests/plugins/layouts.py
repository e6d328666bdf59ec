"""Decoders written from docs/families.md alone, in plain Python, with none of Eve's code and no coding library."""

import struct
from itertools import accumulate

import numpy as np

F = np.float32


class Bytes:
    def __init__(self, data):
        self.data, self.at = data, 0

    def take(self, layout):
        values = struct.unpack_from(f"<{layout}", self.data, self.at)
        self.at += struct.calcsize(f"<{layout}")
        return list(values)

    def halves(self, count):
        return [F(value) for value in self.take(f"{count}e")]

    def codes(self, bits, count):
        planes = [int.from_bytes(self.take(f"{(count + 7) // 8}s")[0], "little") for _ in range(bits)]
        return [sum((plane >> index & 1) << bit for bit, plane in enumerate(planes)) for index in range(count)]

    def signs(self, count):
        return [F(2 * bit - 1) for bit in self.codes(1, count)]

    def count(self):
        (byte,) = self.take("B")
        return byte if byte < 128 else byte - 128 + 128 * self.count()

    def span(self, count):
        lowest, bits = self.count(), self.count()
        return [lowest + value for value in self.codes(bits, count)]

    def bias(self, rows):
        return self.halves(rows) if self.take("I") == [1] else None


def table(rows, columns, cell):
    return [[cell(i, j) for j in range(columns)] for i in range(rows)]


def binary(data, rows, columns):
    scales, signs = data.halves(rows), data.signs(rows * columns)
    return table(rows, columns, lambda i, j: scales[i] * signs[i * columns + j]), None


def hybrid_fork(data, rows, columns):
    (size,) = data.take("I")
    weight, groups = binary(data, rows, columns)[0], -(-columns // size)
    forks = [divmod(index, groups) for index, flag in enumerate(data.codes(1, rows * groups)) if flag]
    cells = [
        (i, j, scale)
        for (i, group), scale in zip(forks, data.halves(len(forks)), strict=True)
        for j in range(group * size, min(columns, group * size + size))
    ]
    for (i, j, scale), sign in zip(cells, data.signs(len(cells)), strict=True):
        weight[i][j] += scale * sign
    return weight, None


def scalar(data, rows, columns):
    bits, size = data.take("2I")
    order, groups = data.codes((columns - 1).bit_length(), columns), -(-columns // size)
    steps, codes = data.halves(rows * groups), data.codes(bits, rows * columns)

    def cell(i, j):
        place = order.index(j)
        return steps[i * groups + place // size] * F(codes[i * columns + place] - (2**bits - 1) / 2)

    return table(rows, columns, cell), None


def rtn(data, rows, columns):
    bits, size = data.take("2I")
    groups = -(-columns // size)
    scales, zeros, codes = data.halves(rows * groups), data.codes(bits, rows * groups), data.codes(bits, rows * columns)

    def cell(i, j):
        return scales[i * groups + j // size] * F(codes[i * columns + j] - zeros[i * groups + j // size])

    return table(rows, columns, cell), None


class Ans:
    def __init__(self, words):
        self.words, self.state = words, 0
        self.refill()
        self.refill()

    def refill(self):
        if self.state < 2**32 and self.words:
            self.state = self.state << 32 | self.words.pop()

    def pop(self, find):
        symbol, start, share = find(self.state % 2**24)
        self.state = (self.state >> 24) * share + self.state % 2**24 - start
        self.refill()
        return symbol

    def tokens(self, counts):
        used = [token for token, count in enumerate(counts) if count]
        if len(used) < 2:
            return used * sum(counts)
        shares = [1 + counts[token] * (2**24 - len(used)) // sum(counts) for token in used]
        shares[used.index(counts.index(max(counts)))] += 2**24 - sum(shares)
        spans = list(zip(used, accumulate(shares, initial=0), shares, strict=False))
        return [self.pop(lambda at: next(it for it in spans if at < it[1] + it[2])) for _ in range(sum(counts))]

    def bits(self, count):
        share = 2 ** (24 - count)
        return self.pop(lambda at: (at // share, at // share * share, share))


def entropy(data, rows, columns):
    steps, rungs, down, across = data.halves(rows), data.span(columns), data.span(rows), data.span(columns)
    tables = [[data.count() for _ in range(data.count())] for _ in range(2 * (max(down) + max(across) + 1))]
    coder = Ans(data.take(f"{data.count()}I"))

    def level(token, parity):
        shift = max(token // 4 - 1, 0)
        raw = coder.bits(shift + 1) if token or parity else 0
        return (2 * (((token - 4 * shift) << shift) + raw // 2) + parity) * (-1) ** (raw % 2)

    tokens = [coder.tokens(counts) for counts in tables]
    queues = [iter([level(token, index % 2) for token in queue]) for index, queue in enumerate(tokens)]
    assert (coder.state, coder.words) == (0, [])
    weight, state = table(rows, columns, lambda i, j: None), 0
    for *_, i, j in sorted((j // 256, i // 256, i + j, i, j) for i in range(rows) for j in range(columns)):
        value = next(queues[2 * (down[i] + across[j]) + state % 2])
        state = state // 2 ^ 18 * (state % 2) ^ 4 * (value % 4 // 2)
        column = (1, 1.1875, 1.4375, 1.6875)[rungs[j] % 4] * 2.0 ** (rungs[j] // 4 - 80)
        weight[i][j] = F(value) * steps[i] * F(column)
    return weight, None


def sparse_columns(data, rows, columns):
    (count,) = data.take("I")
    values, ids = data.halves(rows * count), data.codes((columns - 1).bit_length(), count)
    return table(rows, columns, lambda i, j: values[i * count + ids.index(j)] if j in ids else 0), data.bias(rows)


def low_rank(data, rows, columns):
    (rank,) = data.take("I")
    left, right = data.halves(rows * rank), data.halves(rank * columns)

    def cell(i, j):
        return sum((left[i * rank + k] * right[k * columns + j] for k in range(rank)), F(0))

    return table(rows, columns, cell), data.bias(rows)


def decode(family, frame):
    data = Bytes(frame)
    weight, bias = globals()[family.replace("-", "_")](data, *data.take("2I"))
    assert data.at == len(frame)
    return np.array(weight, F), None if bias is None else np.array(bias, F)
