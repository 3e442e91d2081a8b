"""Which nodes of a graph the hook takes, and that they then give the engine's results."""

import gguf
import numpy as np
import pytest

from tests.kernels.graphs import Graph, call, encode
from tests.kit.files import Draft
from vlmcli import kernels

RANDOM = np.random.default_rng(0)
UNPACKED = ("q8_0", "q4_0", "q4_K", "q5_K", "q6_K", "iq4_xs")


@pytest.fixture(params=["amx", "avx512", "avx2", "neon"])
def name(request, best):
    if request.param not in kernels.instruction_sets():
        pytest.skip("not on this CPU")
    return request.param


def noise(*shape):
    return RANDOM.standard_normal(shape, np.float32)


def taken(graph, build, name, tolerance=0.002):
    """How many nodes the kernels take. A graph that is run again must give the same bits."""
    engine, own = (graph.plan(build, side) for side in (kernels.ENGINE, name))
    engine.run()
    count, first = own.run(), own.outputs()
    assert own.run() == 0
    for theirs, ours, again in zip(engine.outputs(), first, own.outputs(), strict=True):
        assert np.linalg.norm(ours - theirs) <= tolerance * np.linalg.norm(theirs)
        assert np.array_equal(ours, again)
    return count


@pytest.mark.parametrize("rows", [1, 7, 259])
@pytest.mark.parametrize("kind", ["f32", "f16", "bf16", "q5_0", "q3_K", *UNPACKED])
def test_products_of_each_type(name, kind, rows):
    """The engine itself rounds the inputs to 8 bits for quantised weights, and to bf16 for those."""
    tolerance = 0.02 if kind[0] != "f" else 0.003 if (name, kind) == ("amx", "f16") else 0.001
    with Graph(threads=3) as graph:
        weights, inputs = graph.tensor(noise(77, 512), kind), graph.tensor(noise(rows, 512))
        count = taken(graph, lambda op: [op("mul_mat", weights, inputs)], name, tolerance)
    if kind in UNPACKED and (rows > 7 or name in ("amx", "avx512")):
        assert count == 1
    elif rows == 259:
        left = {"amx": (), "neon": ("f32", "f16", "q5_0", "q3_K")}.get(name, ("q3_K",))
        assert count == (kind not in left)


@pytest.mark.parametrize(("tokens", "own_inputs"), [(1, False), (9, True), (700, False)])
@pytest.mark.parametrize("kind", ["q4_K", "q8_0"])
def test_experts(name, kind, tokens, own_inputs):
    """Every token chooses expert 0, none chooses the last, and some make fewer choices than they may."""
    choices = np.stack([np.zeros(tokens), RANDOM.integers(1, 3, tokens), RANDOM.choice([-1, 3], tokens)], axis=1)
    with Graph(threads=3) as graph:
        experts, chosen = graph.tensor(noise(5, 40, 256), kind), graph.tensor(choices, "i32")
        inputs = graph.tensor(noise(tokens, 3 if own_inputs else 1, 256))
        count = taken(graph, lambda op: [op("mul_mat_id", experts, inputs, chosen)], name, 0.02)
    assert count == 1 or (tokens < 700 and name not in ("amx", "avx512"))


def test_stacks_of_products_with_shared_weights_and_permuted_inputs(name):
    with Graph(threads=17) as graph:
        weights, inputs = graph.tensor(noise(1, 2, 40, 64), "q8_0"), graph.tensor(noise(3, 33, 4, 64))
        assert taken(graph, lambda op: [op("mul_mat", weights, op("permute", inputs, 0, 2, 1, 3))], name, 0.01) == 1


@pytest.mark.parametrize(
    ("steps", "fused"),
    [
        ("bias", 1),
        ("bias gelu", 2),
        ("gelu_quick residual", 2),
        ("bias silu residual", 3),
        ("gelu bias", 1),
        ("residual gelu", 1),
        ("bias bias", 1),
        ("gelu gelu", 1),
        ("gelu_erf", 0),
        ("double", 0),
        ("keep bias", 0),
        ("bias keep gelu", 1),
    ],
)
def test_later_steps_are_fused_only_where_that_changes_nothing(name, steps, fused):
    with Graph() as graph:
        weights, inputs = graph.tensor(noise(70, 96) / 10, "q8_0"), graph.tensor(noise(50, 96))
        addends = {"bias": graph.tensor(noise(70)), "residual": graph.tensor(noise(50, 70))}

        def build(op):
            result, kept = op("mul_mat", weights, inputs), []
            for step in steps.split():
                if step == "keep":
                    kept.append(result)
                elif step == "double":
                    result = op("add", result, result)
                else:
                    result = op("add", result, addends[step]) if step in addends else op(step, result)
            return [op("scale", tensor, 2.0) for tensor in (result, *kept)]

        assert taken(graph, build, name, 0.01) == 1 + fused


@pytest.mark.parametrize("tokens", [1, 70])
@pytest.mark.parametrize("case", ["plain", "softcap", "sinks", "q8_0", "q4_0", "lists", "alibi", "mask for each head"])
def test_attention(name, case, tokens):
    sequences, heads, cells, kind = 3, 4, 150, case if case[0] == "q" else "f16"
    hidden = RANDOM.random((sequences, heads if case == "mask for each head" else 1, tokens, cells)) < 0.3
    hidden[..., -9:] = True
    lists = np.where(np.arange(cells) < cells - 9, RANDOM.integers(0, cells, (sequences, cells)), -1)
    with Graph(threads=16) as graph:
        queries = graph.tensor(noise(sequences, heads, tokens, 64))
        cache = [graph.tensor(noise(1 if case == "lists" else sequences, 2, cells, 64), kind) for _ in "kv"]
        mask, sinks = graph.tensor(np.where(hidden, -np.inf, 0), "f16"), graph.tensor(noise(heads) + 4)
        rows = graph.tensor(lists, "i32")

        def build(op):
            options = 0.125, 8.0 * (case == "alibi"), 1.5 * (case == "softcap")
            if case == "lists":
                return [op("flash_attn_ext_rows", queries, *cache, mask, rows, *options)]
            node = op("flash_attn_ext", queries, *cache, mask, *options)
            if case == "sinks":
                call("flash_attn_ext_add_sinks", node, sinks)
            return [node]

        count = taken(graph, build, name, 0.002 if kind == "f16" else 0.01)
    assert count == (case not in ("alibi", "mask for each head"))


@pytest.mark.parametrize(("tokens", "taps", "count"), [(1, 4, 1), (37, 4, 1), (37, 3, 0)])
def test_convolution(name, tokens, taps, count):
    with Graph(threads=3) as graph:
        window, weights = graph.tensor(noise(2, 304, tokens + taps - 1)), graph.tensor(noise(304, taps))
        assert taken(graph, lambda op: [op("ssm_conv", window, weights)], name, 1e-6) == count


@pytest.mark.parametrize(("tokens", "snapshots", "gates"), [(1, 1, 1), (21, 1, 1), (21, 4, 1), (21, 1, 64)])
def test_delta_rule(name, tokens, snapshots, gates):
    """Two sequences, whose four heads share two heads of keys. A gate for each place is left to the engine."""
    with Graph(threads=3) as graph:
        operands = [noise(2, tokens, 2, 64) / 8, noise(2, tokens, 2, 64) / 8, noise(2, tokens, 4, 64)]
        operands += [-RANDOM.random((2, tokens, 4, gates)), RANDOM.random((2, tokens, 4, 1)), noise(2, 4, 64, 64)]
        tensors = list(map(graph.tensor, operands))
        assert taken(graph, lambda op: [op("gated_delta_net", *tensors, snapshots)], name, 1e-5) == (gates == 1)


@pytest.mark.parametrize(
    ("step", "count"),
    [("clamp", 1), ("geglu_split", 1), ("geglu_quick_split", 1), ("swiglu_split", 1), ("reglu_split", 0)],
)
def test_steps_on_each_value(name, step, count):
    """The engine's GELU comes from a table of f16. A gate must not pass for the activation of its product."""
    with Graph(threads=3) as graph:
        weights, inputs = graph.tensor(noise(1024, 32) / 3, "f32"), graph.tensor(noise(70, 32))
        others = (-1.0, 0.5) if step == "clamp" else (graph.tensor(noise(70, 1024)),)
        found = taken(graph, lambda op: [op(step, op("mul_mat", weights, inputs), *others)], name)
    assert found == count + (name != "neon")


@pytest.mark.parametrize("kind", UNPACKED)
def test_products_of_the_kits_weights_are_as_near_to_exact_as_the_engines(name, kind, tmp_path):
    draft = Draft("llama", tensors={"matrix": ((1024, 64), kind.upper())})
    (stored,) = gguf.GGUFReader(draft.write(tmp_path / "matrix.gguf")).tensors
    values, inputs = gguf.dequantize(stored.data, stored.tensor_type), noise(40, 1024) ** 3
    assert 0.5 < values.std() * 1024**0.5 < 2
    exact = (inputs @ gguf.dequantize(encode(values, kind), stored.tensor_type).T).ravel()
    with Graph() as graph:
        operands = graph.tensor(values, kind), graph.tensor(inputs)
        plans = [graph.plan(lambda op: [op("mul_mat", *operands)], side) for side in (kernels.ENGINE, name)]
        assert [plan.run() for plan in plans] == [0, 1]
        theirs, ours = (np.linalg.norm(plan.outputs()[0] - exact) for plan in plans)
    assert ours < 1.02 * theirs
