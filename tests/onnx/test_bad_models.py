"""Models that are damaged, invalid, too large or oddly named."""

import tracemalloc

import numpy as np
import onnx
import pytest

import tensorexpr as tx
from tests.onnx.models import floats, parsed

POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1234\n"


def dense():
    return parsed("g (float[n, 4] x) => (float[n, 4] y) { y = MatMul (x, w) }", w=floats(4, 4))


def test_all_unsupported_operators_are_listed_at_once():
    proto = parsed("""
    g (float[2] x, bool c) => (float[2] y) {
        broken = Add (x, nowhere)
        [first] a = local.Mystery (x)
        [second] b = local.Mystery (x)
        [call] d = local.f (x)
        [choice] y = If (c) <then_branch = t () => (float[2] p) { p = RandomNormalLike (x) },
                             else_branch = e () => (float[2] q) { q = Relu (x) }>
    }
    <domain: "local", opset_import: ["" : 21]>
    f (x) => (y) { [inner] y = NoSuchThing (x) }
    """)
    with pytest.raises(tx.Error) as caught:
        tx.from_onnx(proto)
    assert str(caught.value).splitlines()[1:4] == [
        "  local.Mystery (opset 1): nodes 'first', 'second'",
        "  NoSuchThing (opset 21): node 'call/inner'",
        "  RandomNormalLike (opset 21): node 'choice/p'",
    ]


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ("y = Add (x, z)", "node 'y' .Add.: nothing before it defines the value 'z'"),
        ("z = Relu (x)", "no node computes the output 'y'"),
        ("y = Add (x)", "it has 1 inputs, but takes at least 2"),
        ("y = Add (x, i)", "its input B is int64, not float32"),
        ("y = Sqrt (i)", "its input X cannot be a tensor of int64"),
        ("y = Concat (x, x)", "it lacks the attribute axis"),
        ("y = Concat <axis = 1.0> (x, x)", "axis is not of the type INT"),
        ("y = Relu <slope = 1> (x)", "the attribute 'slope'"),
        ("y = Transpose <perm = [0, 2]> (x)", "node 'y' .Transpose.: .*no axis 2"),
        ("y = MatMul (x, x)", "the inner dimension"),
        ("y = Reshape (x, i)", "shape must be known .* the data of 'i'"),
        ("y = Cast <to = 8> (x)", "STRING are not supported"),
        ("y = Cast <to = 99> (x)", "99 is none of ONNX's element types"),
        ("s = SequenceEmpty ()  y = Relu (s)", "is a sequence, not a tensor"),
        ("y = local.f (x)", "nested more than 32 deep"),
    ],
)
def test_invalid_nodes(nodes, message):
    proto = parsed(f"""
    g (float[2, 3] x, int64[2] i) => (float[?] y) {{ {nodes} }}
    <domain: "local", opset_import: ["local" : 1]>
    f (x) => (y) {{ y = local.f (x) }}""")
    with pytest.raises(tx.Error, match=message):
        tx.from_onnx(proto)


@pytest.mark.parametrize(
    ("sizes", "message"),
    [
        ({"batch": 1}, "no dimension named 'batch'. Choose from 'n'"),
        ({"n": -1}, "0 or more"),
        ({"n": 1.5}, "Use an integer"),
        ({"n": 2**60}, "the limit is"),
        ([1], "Pass a dict"),
    ],
)
def test_bad_sizes(sizes, message):
    with pytest.raises(tx.Error, match=message):
        tx.from_onnx(dense(), sizes)


def test_files_that_are_no_models(tmp_path):
    path = tmp_path / "net.onnx"
    with pytest.raises(tx.Error, match="does not exist"):
        tx.from_onnx(path)
    with pytest.raises(tx.Error, match="not a file"):
        tx.from_onnx(tmp_path)
    with pytest.raises(tx.Error, match="Pass a path"):
        tx.from_onnx(dense().graph)
    path.write_bytes(POINTER)
    with pytest.raises(tx.Error, match="git lfs pull"):
        tx.from_onnx(path)


def test_an_opset_from_the_future():
    proto = dense()
    proto.opset_import[0].version = 1000
    with pytest.raises(tx.Error, match="Upgrade onnx"):
        tx.from_onnx(proto)


def test_a_file_cut_or_damaged_anywhere_imports_or_is_refused(tmp_path, exhaustive):
    proto, path = dense(), tmp_path / "net.onnx"
    del proto.opset_import[1:]
    whole = proto.SerializeToString()
    for at in range(len(whole)):
        path.write_bytes(whole[:at])
        with pytest.raises(tx.Error, match=r"net\.onnx|not supported"):
            tx.from_onnx(path)
        for flipped in range(1, 256) if exhaustive else (1, 0x80):
            path.write_bytes(whole[:at] + bytes([whole[at] ^ flipped]) + whole[at + 1 :])
            try:
                assert all(isinstance(name, str) for name in tx.from_onnx(path).outputs)
            except tx.Error:
                pass


def with_external_data(folder, **entries):
    proto = dense()
    (weight,) = proto.graph.initializer
    weight.ClearField("raw_data")
    weight.data_location = onnx.TensorProto.EXTERNAL
    for key, value in entries.items():
        weight.external_data.add(key=key, value=str(value))
    (folder / "net.onnx").write_bytes(proto.SerializeToString())
    return folder / "net.onnx"


def test_external_data_with_a_name_that_no_file_can_have(tmp_path):
    with pytest.raises(tx.Error, match="is missing"):
        tx.from_onnx(with_external_data(tmp_path, location="w" * 5000))


def test_external_data_stay_inside_the_folder(tmp_path):
    folder, outside = tmp_path / "model", tmp_path / "outside"
    folder.mkdir()
    outside.write_bytes(bytes(64))
    (folder / "link").symlink_to(outside)
    (folder / "up").symlink_to(tmp_path)
    for location in outside, "../outside", "link", "up/outside":
        with pytest.raises(tx.Error, match="not a relative path to a file inside"):
            tx.from_onnx(with_external_data(folder, location=location))


@pytest.mark.parametrize(
    ("content", "entries", "message"),
    [
        (None, {}, "missing from"),
        (POINTER, {}, "git lfs pull"),
        (bytes(60), {"length": 64}, "cut short"),
        (bytes(64), {"offset": 2**70}, "cut short"),
        (bytes(60), {}, "do not fit its shape"),
        (bytes(64), {"offset": "x"}, "damaged"),
    ],
)
def test_bad_external_data(tmp_path, content, entries, message):
    if content:
        (tmp_path / "w").write_bytes(content)
    path = with_external_data(tmp_path, location="w", **entries)
    with pytest.raises(tx.Error, match=message):
        tx.from_onnx(path)
    with pytest.raises(tx.Error, match="Pass the model's path"):
        tx.from_onnx(onnx.load(path, load_external_data=False))


def test_what_is_too_large_is_refused_before_it_is_allocated():
    weights = dense()
    weights.graph.initializer[0].dims[:] = [2**20, 2**20]
    text = "g (float[1] x) => (float[?] y) {{ s = Constant <value_ints = {}> ()  y = {} }}"
    filled = parsed(text.format([2**16, 2**16], "ConstantOfShape (s)"))
    stretched = parsed(text.format([2**40, 2**40], "Expand (x, s)"))
    deep = parsed(text.format([1] * 40, "Reshape (x, s)"))
    tracemalloc.start()
    try:
        for proto in weights, filled, stretched, deep:
            with pytest.raises(tx.Error, match="the limit is"):
                tx.from_onnx(proto)
        assert tracemalloc.get_traced_memory()[1] < 2**24
    finally:
        tracemalloc.stop()


def test_names_stay_text(tmp_path):
    proto = dense()
    names = '*/ int x; /* "%n\\', "../../w\n#error\n", "é??/ y"
    graph, node = proto.graph, proto.graph.node[0]
    graph.input[0].name, graph.initializer[0].name, graph.output[0].name = names
    node.input[:], node.output[:], node.name = names[:2], names[2:], "*/ #include <x>"
    graph.input[0].type.tensor_type.shape.dim[0].dim_param = graph.name = "n); exit(1"
    folder, x = tmp_path / "deep" / "out", floats(3, 4)
    tx.from_onnx(proto).build().export(folder)
    assert {path.parent for path in tmp_path.rglob("*") if path.is_file()} == {folder}
    np.testing.assert_allclose(tx.load(folder).apply(x), x @ floats(4, 4), 1e-5, 1e-6)
