"""A case is a Python script. It runs as it is written, so each choice can see the earlier ones."""

import itertools

HEADER = ("import tensorexpr as tx", "from tensorexpr import ops, te")


class Stopped(Exception):
    """A line raised. The script ends with that line, and running it again raises again."""


class Script:
    def __init__(self, random):
        self.random = random
        self.lines, self.names = [], {}
        self._serials = itertools.count()
        for line in HEADER:
            self.run(line)

    def run(self, line):
        self.lines.append(line)
        try:
            exec(line, self.names)
        except Exception as error:
            raise Stopped(line) from error

    def fresh(self, prefix):
        return f"{prefix}{next(self._serials)}"

    def chance(self, probability):
        """False is the simpler outcome, which is the one that Hypothesis shrinks to."""
        return self.random.randint(0, 99) >= 100 - 100 * probability

    def pick(self, choices):
        choices = list(choices)
        return choices[self.random.randint(0, len(choices) - 1)]

    def weighted(self, weights):
        return self.pick(choice for choice, weight in weights.items() for _ in range(weight))

    def between(self, low, high):
        return self.random.randint(low, high)

    def shuffled(self, items):
        left = list(items)
        return [left.pop(self.between(0, len(left) - 1)) for _ in range(len(left))]

    def __str__(self):
        return "\n".join(self.lines) + "\n"


def execute(text):
    """The names that a script defines."""
    names = {"__name__": "case"}
    exec(compile(text, "<case>", "exec"), names)
    return names


def listed(items):
    return f"[{', '.join(items)}]"


def tupled(items):
    items = list(items)
    return f"({', '.join(items)}{',' * (len(items) == 1)})"
