"""What a notebook shows, and the pictures of bounds and profiles."""

import subprocess
import sys
from html.parser import HTMLParser
from xml.etree import ElementTree

import numpy as np
import pytest

import tensorexpr as tx
from tensorexpr import te
from tensorexpr.bounds.tables.snapshots import Snapshots
from tensorexpr.driver import make_program

HOSTILE = '<img src=x>&amp;"$\\frac$'


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.text, self.tags = "", set()
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)

    def handle_data(self, data):
        self.text += data


def chunked(shape=(12, 6), factor=10, name="A1"):
    A = te.placeholder(shape, name="A")
    A1 = te.compute(shape, lambda *at: A[at] * 2, name=name)
    A2 = te.compute(shape, lambda *at: A1[at] + 3, name="A2")
    s = te.create_schedule(A2.op)
    outer, _ = s[A2].split(s[A2].fuse(*A2.op.axis), factor)
    s[A1].compute_at(s[A2], outer)
    return s, [A, A2], A1


def snapshots(s, args, tensor, sizes=None):
    program = make_program(s, args, "main")
    stage = program.schedule.stage_of[tensor]
    return Snapshots(program.bounds, stage, stage.place, program.schedule.size_values(sizes))


def test_skewed_tiles_are_drawn_and_cover_the_stage_once():
    pytest.importorskip("matplotlib")
    A = te.placeholder((12,), name="A")

    def cell(U, t, i):
        is_kept = te.any(t == 0, i == 0, i == 11)
        return te.if_then_else(is_kept, A[i], U[t - 1, i - 1] + U[t - 1, i + 1])

    U = te.recurrence((8, 12), cell, name="U")
    s = te.create_schedule(U.op)
    t, i = U.op.axis
    s[U].skew(t, i, 1)
    s[U].tile(t, i, 4, 4)
    panels = tx.plot_bounds(s, [A, U]).axes
    drawn = [np.asarray(panel.images[0].get_array()) == 1 for panel in panels]
    rows, columns = np.indices((8, 12))
    tiles = [(rows // 4 == a) & ((rows + columns) // 4 == b) for a in range(2) for b in range(5)]
    np.testing.assert_array_equal(drawn, [tile for tile in tiles if tile.any()])
    (band,) = tx.plot_bounds(s, [A, U], iterations=1, axis=s[U].leaf_iter_vars[0]).axes
    np.testing.assert_array_equal(np.asarray(band.images[0].get_array()) == 1, rows >= 4)


def test_a_stage_without_a_shape_is_shown_below_zero():
    A = te.placeholder((8,), name="A")
    image = tx.ops.extend(A, "edge")
    B = te.compute(None, lambda i: image[i] * 2, name="B")
    C = te.compute((8,), lambda i: B[i - 2] + B[i + 1], name="C")
    s = te.create_schedule(C.op)
    s[B].compute_at(s[C], s[C].split(C.op.axis[0], 4)[0])
    first = snapshots(s, [A, C], B).at(0)
    assert np.array(first.view[0])[first.computed].tolist() == list(range(-2, 5))


def test_highlighted_code_keeps_its_text_and_the_source_is_a_str():
    pytest.importorskip("pygments")
    s, args, _ = chunked()
    nest, source = tx.lower(s, args), tx.build(s, args).get_source()
    assert isinstance(source, str)
    for shown in (nest, source):
        page = Page(shown._repr_html_())
        assert (page.text, page.tags) == (str(shown).rstrip(), {"pre", "span"})


def test_names_stay_text_in_every_view():
    s, args, A1 = chunked(name=HOSTILE)
    kernel = tx.build(s, args, name=HOSTILE, profile=True)
    kernel.apply(np.ones((12, 6), "float32"))
    report = tx.analyze(s, args)
    for shown in (s, tx.lower(s, args), kernel, kernel.profile, report, report[A1]):
        page = Page(shown._repr_html_())
        assert HOSTILE in page.text and "img" not in page.tags
    svg = tx.tile_graph(s, {A1: A1.op.axis[0]})._repr_svg_()
    assert HOSTILE in "".join(ElementTree.fromstring(svg).itertext())


def test_without_the_extras_code_is_plain_and_plotting_says_what_to_install():
    script = """
import sys
sys.modules["pygments"] = sys.modules["matplotlib"] = None
import tensorexpr as tx
A = tx.te.compute((4,), lambda i: i, name="A")
s = tx.te.create_schedule(A.op)
print(tx.lower(s, [A])._repr_html_())
tx.plot_bounds(s, [A])
"""
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "for i in range(4)" in run.stdout
    assert "pip install 'tensorexpr[plot]'" in run.stderr


def test_a_roofline_has_a_point_for_each_stage_that_computes_and_lists_the_slowest():
    pytest.importorskip("matplotlib")
    x = A = te.placeholder((64,), name="A")
    for number in range(12):
        x = te.compute((64,), lambda i: x[i] * 2 + 1, name=f"{HOSTILE}{number}")
    copy = te.compute((64,), lambda i: x[i], name="copy")
    kernel = tx.build(te.create_schedule(copy.op), [A, copy], profile=True)
    kernel.apply(np.ones(64, "float32"))
    profile, figure = kernel.profile, tx.plot_roofline(kernel.profile)
    timed = sorted((s for s in profile.values() if s.seconds), key=lambda s: -s.seconds)
    marks = (each for each in figure.axes[0].collections if hasattr(each, "get_sizes"))
    expected = [(128 / 512, 128 / s.seconds / 1e9) for s in timed if s.name != "copy"]
    np.testing.assert_allclose([mark.get_offsets()[0] for mark in marks], expected)
    texts = [text.get_text() for text in figure.axes[1].texts]
    assert all(f"{n}  {stage.name}" in texts for n, stage in enumerate(timed[:10], 1))
    assert figure._repr_png_().startswith(b"\x89PNG")
    with pytest.raises(tx.Error, match="given a kernel, which is no profile"):
        tx.plot_roofline(kernel)


def test_a_schedule_prints_as_its_loop_tree():
    A = te.placeholder((8, 16), name="A")
    P = te.compute((8, 16), lambda i, j: A[i, j] * 2, name="P")
    Q = te.compute((8, 16), lambda i, j: P[i, j] + 1, name="Q")
    k = te.reduce_axis((0, 16), name="k")
    R = te.compute((8,), lambda r: te.sum(Q[r, k], axis=k), name="R")
    s = te.create_schedule(R.op)
    s[Q].compute_inline()
    s[R].parallel(R.op.axis[0])
    s[P].compute_at(s[R], R.op.axis[0])
    assert str(s).splitlines() == [
        "R [8]",
        "└─ for r < 8  parallel",
        "   ├─ P [1, 16]",
        "   │  └─ for i < 1",
        "   │     └─ for j < 16",
        "   └─ reduce k < 16",
        "inlined: Q",
    ]
    s[Q].compute_root()
    assert "no loop tree yet: stage P cannot be computed inside axis r" in str(s)


def test_a_scans_update_stands_inside_its_time_loop():
    X, state = te.placeholder((5, 4), name="X"), te.placeholder((5, 4), name="state")
    init = te.compute((1, 4), lambda _, i: X[0, i], name="init")
    update = te.compute((5, 4), lambda t, i: state[t - 1, i] + X[t, i], name="update")
    s = te.create_schedule(te.scan(init, update, state, inputs=[X]).op)
    assert "   ├─ update [1, 4]" in str(s).splitlines()


def test_a_drawing_of_a_large_graph_shows_its_first_groups():
    A = te.placeholder((4000,), name="A")
    P = te.compute((4000,), lambda i: A[i] * 2, name="P")
    C = te.compute((4000,), lambda i: P[i] + 1, name="C")
    svg = te.create_schedule(C.op).tile_stack([P, C], C.op.axis[0], 100, 4)._repr_svg_()
    assert svg.count("<title>") == 48 and "the first 48 of 800 tiles" in svg


@pytest.mark.parametrize("is_symbolic", [False, True])
def test_a_chunks_window_is_its_elements_and_its_box_is_whole_rows(is_symbolic):
    m, n = te.var("m"), te.var("n")
    s, args, A1 = chunked((m, n) if is_symbolic else (12, 6))
    every = snapshots(s, args, A1, {m: 12, n: 6} if is_symbolic else None)
    positions = np.arange(72).reshape(12, 6)
    for number in range(every.count):
        shot = every.at(number)
        for mask in (shot.needed, shot.computed):
            np.testing.assert_array_equal(mask, positions // 10 == number)
        assert (shot.window >= shot.needed).all() and shot.window.sum() <= 10
    assert [every.at(at).box.sum() for at in range(8)] == [12, 18, 12, 12, 18, 12, 12, 2]


def test_strides_and_kept_values_show_in_a_part_of_a_large_tensor():
    A = te.placeholder((10**6,), name="A")
    P = te.compute(A.shape, lambda i: A[i] * 2, name="P")
    C = te.compute((10**5,), lambda i: P[2 * i] + P[2 * i + 2], name="C")
    s = te.create_schedule(C.op)
    s[P].compute_at(s[C], s[C].split(C.op.axis[0], 3)[0])
    s[P].rolling_buffer()
    shot = snapshots(s, [A, C], P).at(100)
    elements = np.array(shot.view[0])
    assert list(elements[shot.needed]) == [600, 602, 604, 606]
    assert list(elements[shot.computed]) == [602, 604, 606]


@pytest.mark.parametrize("shape", [(), (30,), (12, 6), (3, 4, 5), (2, 3, 40, 50)])
def test_bounds_of_any_rank_are_drawn_with_any_name(shape):
    pytest.importorskip("matplotlib")
    s, args, A1 = chunked(shape, name=HOSTILE)
    figure = tx.plot_bounds(s, args, A1, iterations=[0, (-1,)])
    assert (figure.axes[0].images[0].get_array() == 1).sum() == (10 if shape else 1)
    assert figure._repr_png_().startswith(b"\x89PNG")


def test_an_iteration_that_does_not_exist_is_refused_with_the_choices():
    pytest.importorskip("matplotlib")
    s, args, _ = chunked()
    with pytest.raises(tx.Error, match=r"stage A1 has no iteration 8\. Pass a number below 8"):
        tx.plot_bounds(s, args, "A1", 8)


def test_iterations_may_be_an_array_and_a_stage_that_never_runs_is_refused():
    pytest.importorskip("matplotlib")
    s, args, A1 = chunked((te.var("m"), 6))
    assert len(tx.plot_bounds(s, args, A1, np.arange(2), {"m": 12}).axes) == 2
    with pytest.raises(tx.Error, match="stage A1 has nothing to plot"):
        tx.plot_bounds(s, args, sizes={"m": 0})
    with pytest.raises(tx.Error, match=r"no stage is named B\. Choose from A1, A2"):
        tx.plot_bounds(s, args, "B")


def test_long_names_that_differ_at_the_end_stay_apart_in_a_drawing():
    A = te.placeholder((8,), name="A")
    P = te.compute((8,), lambda i: A[i] * 2, name="encoder.block0.attention.layer1")
    C = te.compute((8,), lambda i: P[i] + 1, name="encoder.block0.attention.layer2")
    svg = te.create_schedule(C.op).tile_stack([P, C], C.op.axis[0], 2)._repr_svg_()
    assert all(f">encoder.blo…ntion.layer{n}<" in svg for n in (1, 2))


def test_a_line_break_in_a_name_does_not_break_a_row():
    (s, _, A1), (plain, _, _) = chunked(name="A\n1"), chunked(name="A 1")
    assert str(s) == str(plain)
    assert "A 1 tiles" in str(tx.tile_graph(s, {A1: s[A1].attach_ivar}))
