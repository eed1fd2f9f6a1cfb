"""Judges the kernel of a numeric program, and `tx.evaluate`, by what the model allows."""

import numpy as np

import tensorexpr as tx
from tensorexpr import te

from .. import model
from ..generate import data


class Inaccurate(AssertionError):
    def __init__(self, who, what, detail):
        super().__init__(f"{who} gives a wrong {what}: {detail}")
        self.kind = f"wrong {what} in {who}"


class NumericTrial:
    """Inputs of the kinds that a case's `data` names, and the values that its outputs may have."""

    def __init__(self, text, case, sizes, seed):
        rng, arrays = np.random.default_rng([seed, len(case["data"])]), {}

        def draw(name, shape, dtype):
            arrays[name] = data.draw(case["data"][name], rng, shape, dtype)
            return arrays[name]

        names = model.run(text, sizes, draw, is_serial=case["options"].get("strict_fp", False))
        tensors = {name: case[name] for name in names if isinstance(case.get(name), te.Tensor)}
        for name, tensor in tensors.items():
            if tensor.dtype != names[name].dtype:
                detail = f"{name} is {tensor.dtype}, not {names[name].dtype}"
                raise Inaccurate("the definition", "dtype", detail)
        self.args = case["args"]
        self.inputs = {case[name]: value for name, value in (arrays | sizes).items()}
        computed = set(self.args) - self.inputs.keys()
        self.allowed = {t: names[name] for name, t in tensors.items() if t in computed}

    def arguments(self):
        """What to call a kernel with. The outputs are new, and wrong wherever a value can be."""
        given = self.inputs | {t: _unlike(allowed) for t, allowed in self.allowed.items()}
        return [given[arg] for arg in self.args]

    def check(self, arguments):
        found = dict(zip(self.args, arguments, strict=True))
        self._check("the kernel", [found[tensor] for tensor in self.allowed])
        inputs = {arg: value for arg, value in self.inputs.items() if arg in found}
        self._check("evaluate", tx.evaluate(list(self.allowed), inputs))

    def _check(self, who, arrays):
        for (tensor, allowed), array in zip(self.allowed.items(), arrays, strict=True):
            if (array.dtype, array.shape) != (allowed.dtype, allowed.shape):
                raise Inaccurate(who, "dtype", f"{tensor.name} is {array.dtype}{list(array.shape)}")
            if len(wrong := np.argwhere(~allowed.elements.holds(array))):
                at = tuple(map(int, wrong[0]))
                values = f"is {array[at].item()}, but must be {allowed.elements.describe(at)}"
                count = f"{len(wrong)} of {array.size} elements are wrong"
                raise Inaccurate(who, "value", f"{tensor.name}{list(at)} {values}; {count}")


def _unlike(allowed):
    if "float" not in allowed.dtype:
        return np.array(~allowed.elements.values)
    return np.where(allowed.elements.interval.nan, 7, np.nan).astype(allowed.dtype)
