"""Seeded edits that know a format's structure, so that most files get past the first check."""

import copy
import json
import math
import random
import re
from pathlib import Path

NUMBERS = [0, 1, -1, 2, 3, 255, 1 << 16, 1 << 24, 1 << 31, (1 << 63) - 1, 1 << 64, 10**400]
FLOATS = [0.0, 0.5, -0.5, 1e-320, 1e14, 1e308, math.inf, math.nan]
TEXTS = ["", " ", ".", "..", "/", "\0", "\n", "\r", "é", "²", "\u4e2d", "\ud800", "1.2.3", "name", "x" * 5000]
_TOKENS = [
    *(str(number).encode() for number in NUMBERS),
    *(text.encode(errors="surrogatepass") for text in TEXTS),
    *(bytes([byte]) for byte in b"\t\"'#&*,-:;<=>?@[\\]{|}()!%+\xff"),
    b"9" * 5000,
    b"\xef\xbb\xbf",
]


class Damage(random.Random):
    """With `harmless` it makes no edits, which shows that a target starts from valid files."""

    def __init__(self, seed, harmless=False):
        super().__init__(seed)
        self.harmless = harmless

    def edits(self):
        return range(0 if self.harmless else self.choice([1, 1, 1, 2, 2, 3, 6]))

    def raw(self, content):
        data = bytearray(content)
        for _ in self.edits():
            start = self.randrange(len(data) + 1)
            end = start + self.choice([1, 1, 1, 2, 8, 512])
            length = len(data[start:end])
            if self.random() < 0.1:
                del data[start:]
            else:
                data[start:end] = self.choice([self.randbytes(length), bytes(length), b"\xff" * length, b""])
        return bytes(data)

    def fields(self, content, tables):
        """Changes little-endian numbers. Each table lists the offset and the width of some."""
        data = bytearray(content)
        for _ in self.edits():
            start, width = self.choice(self.choice(tables))
            old = int.from_bytes(data[start : start + width], "little")
            one_wrong_byte = old ^ self.randrange(1, 256) << 8 * self.randrange(width)
            others = [old + 1, old - 1, old * 2, self.randrange(40), len(data), self.choice(NUMBERS)]
            new = self.choice([one_wrong_byte, self.choice(others)])
            data[start : start + width] = (new % 256**width).to_bytes(width, "little")
        return bytes(data)

    def text(self, content):
        """Drops, repeats, moves or replaces lines and words."""
        for _ in self.edits():
            pattern = self.choice([rb".*\n|.+", rb"\w+|\W", rb"\w+|\W"])
            parts = re.findall(pattern, content) or [b""]
            at = self.randrange(len(parts))
            other = self.choice([self.choice(parts), self.choice(_TOKENS)])
            repeated = parts[at] * min(self.choice([2, 2, 40, 3000]), 1 + 200_000 // (1 + len(parts[at])))
            parts[at] = self.choice([b"", other, other, other + parts[at], repeated])
            content = b"".join(parts)
        return content

    def tree(self, document):
        """Changes values in nested lists and dicts, mostly to others of the same type."""
        document = copy.deepcopy(document)
        for _ in self.edits():
            by_field = {}  # So that a long list is no likelier than a single value.
            for field, holder, key in _places(document):
                by_field.setdefault(field, []).append((holder, key))
            if not by_field:
                break
            alike = self.choice(list(by_field.values()))
            holder, key = self.choice(alike)
            action = self.random()
            if action < 0.15:
                del holder[key]
            elif action < 0.3:
                other_holder, other_key = self.choice(alike)
                holder[key] = copy.deepcopy(other_holder[other_key])
            elif action < 0.4:
                holder[key] = copy.deepcopy(self.choice([None, None, True, 1, "x", [], {}, [[1]]]))
            elif action < 0.45 and isinstance(holder, dict):
                holder[self.choice(TEXTS)] = holder.pop(key)
            else:
                new = self.like(holder[key])
                for each_holder, each_key in alike if action < 0.6 else [(holder, key)]:
                    each_holder[each_key] = copy.deepcopy(new)
        return document

    def like(self, value):
        if isinstance(value, bool):
            return not value
        if isinstance(value, int):
            return self.choice([value + 1, value - 1, 0, self.choice(NUMBERS)])
        if isinstance(value, float):
            return self.choice(FLOATS)
        if isinstance(value, str):
            edited = self.text(value.encode(errors="surrogatepass")).decode(errors="surrogateescape")
            return self.choice([edited.encode(errors="replace").decode(), self.choice(TEXTS)])
        if isinstance(value, list):
            return self.choice([[], value[:1], value[1:], value[::-1], value + value[-1:]])
        return {} if value else self.choice([1, 0.5, "x"])

    def json(self, document):
        if self.random() < 0.1:
            return self.text(json.dumps(document).encode())
        return json.dumps(self.tree(document)).encode()


def _places(holder, field=()):
    for key, value in holder.items() if isinstance(holder, dict) else enumerate(holder):
        inner = (*field, key if isinstance(holder, dict) else None)
        yield inner, holder, key
        if isinstance(value, dict | list):
            yield from _places(value, inner)


def write(files, folder="."):
    for name, content in files.items():
        Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
        Path(folder, name).write_bytes(content)
