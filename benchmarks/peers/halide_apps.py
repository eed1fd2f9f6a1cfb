"""The five pipelines in Halide, whose first index is the column. Importing this needs Halide.

Each definition gives its output, and then the stages that its hand schedule names. The schedules
follow the strategies that Halide's authors describe for these applications.
"""

from __future__ import annotations

from typing import Any

import halide as hl

from ..programs.pipelines import (
    BLACK,
    CELL,
    DECAY,
    DETAIL,
    GAMMA,
    LEVELS,
    MARGIN,
    MATRIX,
    RANGE,
    SHARPNESS,
    TONES,
    WHITE,
)  # fmt: skip

x, y, z, c, k = map(hl.Var, "xyzck")
xo, yo, xi, yi = map(hl.Var, ("xo", "yo", "xi", "yi"))


def _func(point: Any, value: Any) -> Any:
    func = hl.Func()
    func[point] = value
    return func


def bilateral_grid(image: Any) -> Any:
    edged = hl.BoundaryConditions.repeat_edge(image)
    r = hl.RDom([(0, CELL), (0, CELL)])
    value = hl.clamp(edged[x * CELL + r.x - CELL // 2, y * CELL + r.y - CELL // 2], 0.0, 1.0)
    grid = _func((x, y, z, c), 0.0)
    grid[x, y, hl.i32(value * (1 / RANGE) + 0.5), c] += hl.select(c == 0, value, 1.0)

    def binomial(tap: Any) -> Any:
        return _func((x, y, z, c), tap(-2) + tap(-1) * 4 + tap(0) * 6 + tap(1) * 4 + tap(2))

    deep = binomial(lambda d: grid[x, y, z + d, c])
    wide = binomial(lambda d: deep[x + d, y, z, c])
    tall = binomial(lambda d: wide[x, y + d, z, c])
    depth = hl.clamp(image[x, y], 0.0, 1.0) * (1 / RANGE)
    level = hl.i32(depth)

    def plane(z: Any) -> Any:
        rows = ([tall[x // CELL + e, y // CELL + d, z, c] for e in (0, 1)] for d in (0, 1))
        return hl.lerp(
            *(hl.lerp(*row, hl.f32(x % CELL) / CELL) for row in rows), hl.f32(y % CELL) / CELL
        )

    both = _func((x, y, c), hl.lerp(plane(level), plane(level + 1), depth - level))
    return _func((x, y), both[x, y, 0] / both[x, y, 1]), r, grid, deep, wide, tall


def schedule_bilateral_grid(
    lanes: int, out: Any, r: Any, grid: Any, deep: Any, *blurs: Any
) -> None:
    deep.compute_root().reorder(c, z, x, y).parallel(y).vectorize(x, lanes).unroll(c)
    grid.compute_at(deep, y).vectorize(x, lanes)
    grid.update().reorder(c, r.x, r.y, x, y).unroll(c)
    for blur in blurs:
        blur.compute_root().reorder(c, x, y, z).parallel(z).vectorize(x, lanes).unroll(c)
    out.parallel(y, 8).vectorize(x, lanes)


def local_laplacian(image: Any) -> Any:
    def down(f: Any, *k: Any) -> Any:
        def taps(tap: Any) -> Any:
            return _func((x, y, *k), (tap(-1) + 3 * (tap(0) + tap(1)) + tap(2)) / 8)

        rows = taps(lambda d: f[(x, 2 * y + d, *k)])
        return taps(lambda d: rows[(2 * x + d, y, *k)])

    def up(f: Any, *k: Any) -> Any:
        def taps(tap: Any, at: Any) -> Any:
            weight = hl.f32(at % 2 * 2 + 1) / 4
            return _func((x, y, *k), hl.lerp(tap((at + 1) // 2), tap((at - 1) // 2), weight))

        wide = taps(lambda at: f[(at, y, *k)], x)
        return taps(lambda at: wide[(x, at, *k)], y)

    remap = _func(x, DETAIL * (x / 256.0) * hl.exp(-(x / 256.0) * (x / 256.0) / 2))
    colour = _func((x, y, c), hl.BoundaryConditions.repeat_edge(image)[x, y, c] / 65535.0)
    gray = _func(
        (x, y), 0.299 * colour[x, y, 0] + 0.587 * colour[x, y, 1] + 0.114 * colour[x, y, 2]
    )
    at = hl.clamp(hl.i32(gray[x, y] * (256 * (TONES - 1))), 0, 256 * (TONES - 1))
    tones, guides = [_func((x, y, k), gray[x, y] + remap[at - 256 * k])], [gray]
    for _ in range(LEVELS - 1):
        tones, guides = [*tones, down(tones[-1], k)], [*guides, down(guides[-1])]

    def blended(detail: Any, guide: Any) -> Any:
        tone = guide[x, y] * (TONES - 1)
        level = hl.clamp(hl.i32(tone), 0, TONES - 2)
        return hl.lerp(detail[x, y, level], detail[x, y, level + 1], tone - level)

    results = [_func((x, y), blended(tones[-1], guides[-1]))]
    for j in reversed(range(LEVELS - 1)):
        detail = _func((x, y, k), tones[j][x, y, k] - up(tones[j + 1], k)[x, y, k])
        results.insert(0, _func((x, y), up(results[0])[x, y] + blended(detail, guides[j])))
    scaled = colour[x, y, c] * (results[0][x, y] + 0.01) / (gray[x, y] + 0.01)
    return (
        _func((x, y, c), hl.u16(hl.clamp(scaled, 0.0, 1.0) * 65535)),
        remap,
        tones,
        guides,
        results,
    )


def schedule_local_laplacian(
    lanes: int, out: Any, remap: Any, tones: Any, guides: Any, results: Any
) -> None:
    remap.compute_root()
    out.reorder(c, x, y).unroll(c).split(y, yo, y, 64).parallel(yo).vectorize(x, lanes)
    guides[0].compute_root().parallel(y, 32).vectorize(x, lanes)
    results[0].compute_at(out, y).vectorize(x, lanes)
    for j in range(1, 5):
        guides[j].compute_root().parallel(y, 32).vectorize(x, lanes)
        tones[j].compute_root().reorder_storage(x, k, y).reorder(k, y).parallel(y, 8).vectorize(
            x, lanes
        )
        results[j].store_at(out, yo).compute_at(out, y).fold_storage(y, 4).vectorize(x, lanes)
    for j in range(5, LEVELS):
        guides[j].compute_root()
        tones[j].compute_root().parallel(k)
        results[j].compute_root()


def iir_blur(image: Any) -> Any:
    passes, f = [], image
    for height in (image.height(), image.width()):
        r, swept = hl.RDom([(1, height - 1)]), _func((x, y, c), hl.undef(hl.Float(32)))
        swept[x, 0, c] = f[x, 0, c]
        swept[x, r.x, c] = (1 - DECAY) * swept[x, r.x - 1, c] + DECAY * f[x, r.x, c]
        back = height - 1 - r.x
        swept[x, back, c] = (1 - DECAY) * swept[x, back + 1, c] + DECAY * swept[x, back, c]
        f = _func((x, y, c), swept[y, x, c])
        passes.append((r, swept, f))
    return f, passes


def schedule_iir_blur(lanes: int, out: Any, passes: Any) -> None:
    for r, swept, turned in passes:
        turned.compute_root().tile(x, y, xo, yo, x, y, lanes, 4 * lanes).vectorize(x)
        turned.fuse(yo, c, yo).parallel(yo)
        swept.compute_at(turned, yo).update(0).vectorize(x)
        for at in (1, 2):
            swept.update(at).reorder(x, r.x).vectorize(x)


def equalised(image: Any) -> Any:
    red, green, blue = (hl.f32(image[x, y, at]) for at in range(3))
    luma = _func((x, y), 0.299 * red + 0.587 * green + 0.114 * blue)
    level = _func((x, y), hl.u8(hl.clamp(luma[x, y], 0, 255)))
    across, down, b = (
        hl.RDom([span]) for span in ((0, image.width()), (0, image.height()), (1, 255))
    )
    rows, counts = _func((x, y), 0), _func(x, 0)
    rows[hl.i32(level[across.x, y]), y] += 1
    counts[x] += rows[x, down.x]
    below = _func(x, counts[0])
    below[b.x] = below[b.x - 1] + counts[b.x]
    new = hl.f32(below[hl.i32(level[x, y])]) * (255.0 / hl.f32(image.height()) / image.width())
    u, v = (blue - luma[x, y]) * 0.564, (red - luma[x, y]) * 0.713
    shift = hl.mux(c, [1.4 * v, -0.343 * u - 0.711 * v, 1.765 * u])
    return _func((x, y, c), hl.u8(hl.clamp(new + shift, 0, 255))), down, level, rows, counts, below


def schedule_equalised(
    lanes: int, out: Any, down: Any, level: Any, rows: Any, counts: Any, below: Any
) -> None:
    kept = rows.in_().compute_root().vectorize(x, lanes).parallel(y, 4)
    level.clone_in(rows).compute_at(kept, y).vectorize(x, 2 * lanes)
    rows.compute_at(kept, y).vectorize(x, lanes).update().unscheduled()
    counts.compute_root().vectorize(x, lanes).update().reorder(x, down.x).vectorize(x, lanes)
    below.compute_root()
    out.reorder(c, x, y).unroll(c).parallel(y, 8).vectorize(x, 2 * lanes)


def camera(raw: Any) -> Any:
    def stage(value: Any) -> Any:
        return _func((x, y), hl.i16(value))

    def mean(a: Any, b: Any) -> Any:
        return hl.cast((a + b).type(), (hl.i32(a) + b + 1) // 2)

    def smoother(a: Any, b: Any, c: Any, d: Any, first: Any, second: Any) -> Any:
        return hl.select(hl.abs(a - b) < hl.abs(c - d), first, second)

    shot = stage(raw[x + MARGIN, y + MARGIN])
    around = hl.max(shot[x - 2, y], shot[x + 2, y], shot[x, y - 2], shot[x, y + 2])
    calm = stage(hl.clamp(shot[x, y], 0, around))
    sites = _func(
        (x, y, c), hl.mux(c, [calm[2 * x + j, 2 * y + i] for i in (0, 1) for j in (0, 1)])
    )
    gr, r, b, gb = (stage(sites[x, y, at]) for at in range(4))

    def green(column: Any, row: Any, s: int) -> Any:
        taps = row[x + s, y], row[x, y], column[x, y - s], column[x, y]
        return stage(smoother(*taps, mean(*taps[:2]), mean(*taps[2:])))

    def colour(f: Any, g: Any, beside: Any, above: Any, across: Any, s: int) -> Any:
        """At the other three sites: it follows green's curvature."""

        def guess(own: Any, p: Any, q: Any) -> Any:
            return own[x, y] - mean(g[p], g[q]) + mean(f[p], f[q])

        p, q, u, v = (x, y), (x - s, y + s), (x - s, y), (x, y + s)
        diagonal = smoother(f[p], f[q], f[u], f[v], guess(across, p, q), guess(across, u, v))
        return stage(guess(beside, p, u)), stage(guess(above, p, v)), stage(diagonal)

    def woven(*four: Any) -> Any:
        a, b, c, d = (site[x // 2, y // 2] for site in four)
        return hl.select(y % 2 == 0, hl.select(x % 2 == 0, a, b), hl.select(x % 2 == 0, c, d))

    g_r, g_b = green(gb, gr, 1), green(gr, gb, -1)
    (r_gr, r_gb, r_b), (b_gb, b_gr, b_r) = (
        colour(r, g_r, gr, gb, g_b, 1),
        colour(b, g_b, gb, gr, g_r, -1),
    )
    three = woven(r_gr, r, r_b, r_gb), woven(gr, g_r, g_b, gb), woven(b_gr, b_r, b, b_gb)
    planes = _func((x, y, c), hl.mux(c, list(three)))
    rows = [
        sum((hl.i32(planes[x, y, at]) * row[at] for at in range(3)), row[3]) // 256
        for row in MATRIX
    ]
    linear = _func((x, y, c), hl.i16(hl.mux(c, rows)))
    light = hl.pow(hl.clamp(hl.f32(x - BLACK) / (WHITE - BLACK), 0.0, 1.0), 1 / GAMMA)
    curve = _func(x, hl.u8(light * light * (3 - 2 * light) * 255 + 0.5))
    toned = _func((x, y, c), curve[hl.i32(hl.clamp(linear[x, y, c], 0, WHITE))])
    tall = _func((x, y, c), mean(mean(toned[x, y - 1, c], toned[x, y + 1, c]), toned[x, y, c]))
    soft = mean(mean(tall[x - 1, y, c], tall[x + 1, y, c]), tall[x, y, c])
    sharp = hl.i16(toned[x, y, c]) + (hl.i16(toned[x, y, c]) - soft) * SHARPNESS // 32
    out = _func((x, y, c), hl.saturating_cast(hl.UInt(8), sharp))
    return out, calm, sites, g_r, g_b, planes, linear, curve, toned


def schedule_camera(
    lanes: int, out: Any, calm: Any, sites: Any, g_r: Any, g_b: Any, *later: Any
) -> None:
    (planes, linear, curve, toned), width, up = later, 4 * lanes, hl.TailStrategy.RoundUp
    strip, row = hl.Var("strip"), hl.Var("row")
    out.reorder(c, x, y).tile(x, y, x, row, xi, yi, width, 2, up).vectorize(xi).unroll(yi).unroll(c)
    out.reorder(xi, c, yi, x, row).split(row, strip, row, 32).parallel(strip)
    curve.compute_root()
    for each in (calm, sites, g_r, g_b, toned):
        each.compute_at(out, row).store_at(out, strip)
    calm.fold_storage(y, 16).tile(x, y, x, y, xi, yi, width, 2).vectorize(xi).unroll(yi)
    sites.fold_storage(y, 8).reorder(c, x, y).vectorize(x, width, up).unroll(c)
    for each in (g_r, g_b):
        each.fold_storage(y, 4).vectorize(x, width, up)
    toned.reorder(c, x, y).align_bounds(x, 2).align_bounds(y, 2)
    toned.tile(x, y, x, y, xi, yi, width, 2, up).vectorize(xi).unroll(yi).unroll(c).reorder(
        xi, yi, c, x, y
    )
    linear.compute_at(toned, x).reorder(c, x, y).vectorize(x).unroll(c)
    planes.compute_at(toned, x).reorder(c, x, y).vectorize(x).unroll(y).unroll(c)
