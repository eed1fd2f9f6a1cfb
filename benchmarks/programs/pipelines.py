"""Five whole image pipelines. Each takes an image, with any channels first."""

from __future__ import annotations

from typing import Any

from tensorexpr import ops, te
from tensorexpr.te import Tensor, compute, if_then_else

CELL, RANGE = 8, 0.1
"""The spacing of the bilateral grid, in pixels and in brightness."""
HALO = 2 * CELL + CELL // 2
"""How far before the image the grid starts."""
LEVELS, TONES, DETAIL = 8, 8, 1 / 7
"""Of the local Laplacian filter: the pyramid's levels, and the brightnesses that it is made for."""
DECAY = 0.1
MATRIX = [[400, -120, -24, -3900], [-60, 350, -34, -3400], [-10, -190, 456, -4300]]
"""The camera's colours to sRGB, in 256ths, with an offset."""
BLACK, WHITE, GAMMA, SHARPNESS = 25, 1023, 2.0, 32
MARGIN = 16
"""Of the raw image, on each side of the result."""


def bilateral_grid(image: Tensor) -> Tensor:
    def splat(y: Any, x: Any, i: Any, j: Any, c: Any) -> Any:
        value = te.clamp(ops.extend(image)[y * CELL + i - HALO, x * CELL + j - HALO], 0, 1)
        return (c, (value * (1 / RANGE) + 0.5).astype("int32") + 2, y, x), if_then_else(
            c == 0, value, 1
        )

    def binomial(tap: Any) -> Any:
        return tap(0) + tap(1) * 4 + tap(2) * 6 + tap(3) * 4 + tap(4)

    cells = [n // CELL + 6 for n in image.shape]
    grid = te.scatter(
        ops.full((2, 16, *cells), "float32", 0), (*cells, CELL, CELL, 2), splat, te.sum
    )
    deep = compute(None, lambda c, z, y, x: binomial(lambda d: grid[c, z + d, y, x]))
    wide = compute(None, lambda c, z, y, x: binomial(lambda d: deep[c, z, y, x + d]))
    tall = compute(None, lambda c, z, y, x: binomial(lambda d: wide[c, z, y + d, x]))

    def sliced(y: Any, x: Any) -> Any:
        depth = te.clamp(image[y, x], 0, 1) * (1 / RANGE)
        z = depth.astype("int32")

        def plane(c: int, z: Any) -> Any:
            rows = (tall[c, z, y // CELL + d] for d in (0, 1))
            pair = (
                te.lerp(r[x // CELL], r[x // CELL + 1], (x % CELL).astype("float32") / CELL)
                for r in rows
            )
            return te.lerp(*pair, (y % CELL).astype("float32") / CELL)

        total, weight = (te.lerp(plane(c, z), plane(c, z + 1), depth - z) for c in (0, 1))
        return total / weight

    return compute(image.shape, sliced)


def local_laplacian(image: Tensor) -> Tensor:
    def stage(like: Tensor, body: Any) -> Tensor:
        return compute([None] * like.ndim, lambda *at: body(at[:-2], *at[-2:]))

    def down(f: Tensor) -> Tensor:
        def taps(tap: Any) -> Any:
            return (tap(-1) + 3 * (tap(0) + tap(1)) + tap(2)) / 8

        rows = stage(f, lambda k, y, x: taps(lambda d: f[k][2 * y + d, x]))
        return stage(f, lambda k, y, x: taps(lambda d: rows[k][y, 2 * x + d]))

    def up(f: Tensor) -> Tensor:
        def taps(tap: Any, at: Any) -> Any:
            return te.lerp(
                tap((at + 1) // 2), tap((at - 1) // 2), (at % 2 * 2 + 1).astype("float32") / 4
            )

        wide = stage(f, lambda k, y, x: taps(lambda at: f[k][y, at], x))
        return stage(f, lambda k, y, x: taps(lambda at: wide[k][at, x], y))

    remap = compute(None, lambda i: DETAIL * (i / 256.0) * te.exp(-((i / 256.0) ** 2) / 2))
    colour = ops.extend(image).astype("float32") / 65535
    gray = 0.299 * colour[0] + 0.587 * colour[1] + 0.114 * colour[2]

    def toned(k: Any, y: Any, x: Any) -> Any:
        at = te.clamp((gray[y, x] * (256 * (TONES - 1))).astype("int32"), 0, 256 * (TONES - 1))
        return gray[y, x] + remap[at - 256 * k]

    tones, guides = [compute(None, toned)], [gray]
    for _ in range(LEVELS - 1):
        tones, guides = [*tones, down(tones[-1])], [*guides, down(guides[-1])]

    def blended(detail: Tensor, guide: Tensor) -> Tensor:
        def body(y: Any, x: Any) -> Any:
            tone = guide[y, x] * (TONES - 1)
            k = te.clamp(tone.astype("int32"), 0, TONES - 2)
            return te.lerp(detail[k, y, x], detail[k + 1, y, x], tone - k)

        return compute(None, body)

    result = blended(tones[-1], guides[-1])
    for at in reversed(range(LEVELS - 1)):
        result = up(result) + blended(tones[at] - up(tones[at + 1]), guides[at])
    scaled = colour * (result + 0.01) / (gray + 0.01)
    return compute(image.shape, lambda *at: (te.clamp(scaled[at], 0, 1) * 65535).astype("uint16"))


def iir_blur(image: Tensor) -> Tensor:
    def sweep(f: Tensor, first: Any, step: int) -> Tensor:
        def cell(S: Tensor, c: Any, y: Any, x: Any) -> Any:
            mixed = (1 - DECAY) * S[c, y - step, x] + DECAY * f[c, y, x]
            return if_then_else(y == first, f[c, y, x], mixed)

        return te.recurrence(f.shape, cell)

    for _ in range(2):
        image = ops.transpose(sweep(sweep(image, 0, 1), image.shape[1] - 1, -1), (0, 2, 1))
    return image


def equalised(image: Tensor) -> Tensor:
    red, green, blue = (image[c].astype("float32") for c in range(3))
    luma = 0.299 * red + 0.587 * green + 0.114 * blue
    level = compute(luma.shape, lambda y, x: te.clamp(luma[y, x], 0, 255).astype("uint8"))
    below = ops.cumsum(ops.bincount(level, 256), dtype="int32")

    def pixel(c: Any, y: Any, x: Any) -> Any:
        new = below[level[y, x]].astype("float32") * (255.0 / luma.shape[0] / luma.shape[1])
        u, v = (blue[y, x] - luma[y, x]) * 0.564, (red[y, x] - luma[y, x]) * 0.713
        shift = if_then_else(
            c == 0, 1.4 * v, if_then_else(c == 1, -0.343 * u - 0.711 * v, 1.765 * u)
        )
        return te.clamp(new + shift, 0, 255).astype("uint8")

    return compute(image.shape, pixel)


def camera(raw: Tensor) -> Tensor:
    def stage(body: Any) -> Tensor:
        return compute(None, lambda y, x: body(y, x).astype("int16"))

    def mean(a: Any, b: Any) -> Any:
        return ((a.astype("int32") + b + 1) // 2).astype(a.dtype)

    def smoother(a: Any, b: Any, c: Any, d: Any, first: Any, second: Any) -> Any:
        return if_then_else(abs(a - b) < abs(c - d), first, second)

    shot = stage(lambda y, x: raw[y + MARGIN, x + MARGIN])
    around = stage(
        lambda y, x: te.max(shot[y, x - 2], shot[y, x + 2], shot[y - 2, x], shot[y + 2, x])
    )
    calm = stage(lambda y, x: te.clamp(shot[y, x], 0, around[y, x]))
    gr, r, b, gb = (calm[i::2, j::2] for i in (0, 1) for j in (0, 1))

    def green(column: Tensor, row: Tensor, s: int) -> Tensor:
        def body(y: Any, x: Any) -> Any:
            taps = row[y, x + s], row[y, x], column[y - s, x], column[y, x]
            return smoother(*taps, mean(*taps[:2]), mean(*taps[2:]))

        return stage(body)

    def colour(f: Tensor, g: Tensor, beside: Tensor, above: Tensor, across: Tensor, s: int) -> Any:
        """At the other three sites: it follows green's curvature."""

        def guess(own: Any, p: Any, q: Any) -> Any:
            return own - mean(g[p], g[q]) + mean(f[p], f[q])

        def diagonal(y: Any, x: Any) -> Any:
            p, q, u, v = (y, x), (y + s, x - s), (y, x - s), (y + s, x)
            own = across[y, x]
            return smoother(f[p], f[q], f[u], f[v], guess(own, p, q), guess(own, u, v))

        row = stage(lambda y, x: guess(beside[y, x], (y, x), (y, x - s)))
        return row, stage(lambda y, x: guess(above[y, x], (y, x), (y + s, x))), stage(diagonal)

    def woven(*sites: Tensor) -> Tensor:
        def body(y: Any, x: Any) -> Any:
            a, b, c, d = (site[y // 2, x // 2] for site in sites)
            return if_then_else(
                y % 2 == 0, if_then_else(x % 2 == 0, a, b), if_then_else(x % 2 == 0, c, d)
            )

        return stage(body)

    g_r, g_b = green(gb, gr, 1), green(gr, gb, -1)
    (r_gr, r_gb, r_b), (b_gb, b_gr, b_r) = (
        colour(r, g_r, gr, gb, g_b, 1),
        colour(b, g_b, gb, gr, g_r, -1),
    )
    planes = woven(r_gr, r, r_b, r_gb), woven(gr, g_r, g_b, gb), woven(b_gr, b_r, b, b_gb)

    def corrected(c: Any, y: Any, x: Any) -> Any:
        rows = [
            sum((p[y, x] * w for p, w in zip(planes, row, strict=False)), row[3]) // 256
            for row in MATRIX
        ]
        return if_then_else(c == 0, rows[0], if_then_else(c == 1, *rows[1:])).astype("int16")

    def tone(i: Any) -> Any:
        light = te.clamp((i - BLACK).astype("float32") / (WHITE - BLACK), 0, 1) ** (1 / GAMMA)
        return (light * light * (3 - 2 * light) * 255 + 0.5).astype("uint8")

    curve, linear = compute((WHITE + 1,), tone), compute(None, corrected)
    toned = compute(None, lambda *at: curve[te.clamp(linear[at], 0, WHITE)], varargs_names="cyx")
    tall = compute(
        None, lambda c, y, x: mean(mean(toned[c, y - 1, x], toned[c, y + 1, x]), toned[c, y, x])
    )

    def sharpened(c: Any, y: Any, x: Any) -> Any:
        soft = mean(mean(tall[c, y, x - 1], tall[c, y, x + 1]), tall[c, y, x])
        return te.saturating_cast(
            toned[c, y, x] + (toned[c, y, x].astype("int16") - soft) * SHARPNESS // 32, "uint8"
        )

    return compute((3, *(n - 2 * MARGIN for n in raw.shape)), sharpened)
