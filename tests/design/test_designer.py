import inspect
import json
import re

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

import cifarlab as cl
from cifarlab.errors import CifarlabError
from cifarlab.models.design.designer import ModelDesigner


def reference():
    design = ModelDesigner(3, (32, 32))
    design.add_block("features")
    for width, drop in ((32, 0.3), (64, 0.4), (128, 0.4)):
        design.add_conv_block(width, 3, 3, 1, 1, 1, 1)
        design.add_drop(drop)
        design.add_conv_block(nout=width, kw=3, kh=3, sw=1, sh=1, pw=1, ph=1)
        design.add_pool()
    design.add_block("classifier").add_view()
    design.add_drop(0.4).add_fc_block(-1).add_drop(0.4).add_fc_block(-1).add_fc(10).add_softmax()
    return design


def executed(design):
    namespace = {}
    exec(design.render(), namespace)
    return namespace["model"]


def assert_source_matches(design, built):
    assert "cifarlab" not in design.render()
    rendered = executed(design)
    rendered.load_state_dict(built.state_dict())
    images = torch.randn(3, *design.input_shape)
    assert torch.equal(rendered.eval()(images), built.eval()(images))


def test_the_reference_network_has_2048_values_at_its_view_and_renders_to_itself():
    design = reference()
    built = design.build()
    assert built.classifier[0](built.features(torch.zeros(2, 3, 32, 32))).shape == (2, 2048)
    assert design.shapes[14] == (2048,)
    assert "# 32x32 -> 16x16" in design.render()
    assert "receptive field" in design.render() and "receptive field" not in design.render(onlymodel=True)
    assert_source_matches(design, built)


small, stride, padding = st.integers(1, 4), st.sampled_from([1, 1, 2, 3]), st.integers(0, 2)
activations = st.sampled_from(["leaky_relu", "relu", "gelu", "silu", "elu", "tanh", "sigmoid", "none"])
norms, modes = st.sampled_from([None, 1e-3]), st.sampled_from(["max", "avg"])
window = (small, small, stride, stride, padding, padding)
spatial_calls = st.one_of(
    st.tuples(st.just("conv_block"), small, *window, norms, st.sampled_from([0, 0.2]), activations),
    st.tuples(st.just("residual_block"), st.sampled_from([-1, 2]), stride, norms),
    st.tuples(st.just("pool"), *window, modes, st.booleans()),
    st.tuples(st.just("drop"), st.just(0.5)),
    st.tuples(st.just("activation"), activations),
)
flat_calls = st.one_of(
    st.tuples(st.just("fc_block"), small, norms, st.just(0.1), activations),
    st.tuples(st.just("fc"), small),
    st.tuples(st.just("softmax")),
)


@settings(max_examples=120, deadline=None, derandomize=True)
@given(
    size=st.tuples(small, st.integers(1, 18), st.integers(1, 18)),
    bn_first=st.booleans(),
    spatial=st.lists(spatial_calls, min_size=2, max_size=8),
    bridge=st.sampled_from([("view",), ("global_pool", "max"), ("global_pool", "avg")]),
    flat=st.lists(flat_calls, max_size=3),
)
def test_random_designs_have_torchs_shapes_and_counts(size, bn_first, spatial, bridge, flat):
    channels, width, height = size
    design = ModelDesigner(channels, (width, height), bn_first)
    for number, (kind, *arguments) in enumerate([*spatial, bridge, *flat]):
        design.add_block(f"block{number}")
        try:
            getattr(design, f"add_{kind}")(*arguments)
        except CifarlabError:
            design.add_drop(0)
    built, values = design.build().eval(), torch.randn(1, channels, height, width)
    with FlopCounterMode(display=False) as counter:
        for block, shape in zip(built, design.shapes[1::2], strict=True):
            values = block(values)
            assert values.shape[1:] == shape
    assert design.parameters == sum(parameter.numel() for parameter in built.parameters())
    assert 2 * design.multiply_adds == counter.get_total_flops()
    assert_source_matches(design, built)


@settings(max_examples=100, deadline=None, derandomize=True)
@given(
    side=st.integers(1, 20), kernel=small, step=st.integers(2, 5), pad=st.integers(0, 1), pool=st.booleans()
)
def test_every_suggested_fix_for_an_uneven_size_works(side, kernel, step, pad, pool):
    def add(**changes):
        design = ModelDesigner(1, (side, 6))
        arguments = {
            "kw": kernel,
            "kh": 1,
            "sw": step,
            "sh": 1,
            "pw": min(pad, kernel // 2),
            "ph": 0,
        } | changes
        return design.add_pool(**arguments) if pool else design.add_conv_block(2, **arguments)

    travel = side + 2 * min(pad, kernel // 2) - kernel
    if travel >= 0 and not (pool and travel % step):
        assert add().output_shape == add().build()(torch.zeros(2, 1, 6, side)).shape[1:]
    elif travel > 0:
        with pytest.raises(CifarlabError, match=rf"layers\[0\].*width.*\({side} ") as refusal:
            add()
        fixes = re.findall(r"(\w+)=(\d+)", str(refusal.value))
        assert len(fixes) >= 2
        for name, value in fixes:
            add(**{name: int(value)})


def test_a_stride_rounds_down_as_in_torch():
    design = ModelDesigner(3, (32, 32)).add_conv_block(8, 3, sw=2).add_conv_block(8, 3, sw=3, pw=0)
    design.add_residual_block(stride=2)
    assert design.shapes == [(8, 16, 16), (8, 5, 5), (8, 3, 3)]
    assert design.build()(torch.zeros(2, 3, 32, 32)).shape == (2, 8, 3, 3)


def test_the_receptive_field_is_the_pixels_that_reach_one_output():
    design = ModelDesigner(1, (64, 48)).add_conv_block(2, 5, 3, activation="tanh").add_avg_pool()
    design.add_residual_block(4, stride=2, activation="tanh").add_conv_block(1, 1, 3, activation="tanh")
    image = torch.randn(1, 1, 48, 64, requires_grad=True)
    design.build().eval()(image)[0, 0, 6, 8].backward()
    reached = image.grad[0, 0] != 0
    assert design.plan()[-1].receptive_field == (reached.any(1).sum(), reached.any(0).sum())


def test_bn_first_sizes_the_norm_for_the_input_and_spares_the_first_block():
    design = ModelDesigner(3, (8, 8), bn_first=True).add_conv_block(5).add_conv_block(7, leakyrelu=0)
    layers = list(design.build().layers)
    assert [type(layer) for layer in layers] == [nn.Conv2d, nn.LeakyReLU, nn.BatchNorm2d, nn.Conv2d, nn.ReLU]
    assert (layers[2].num_features, layers[2].eps) == (5, 1e-3)


def test_lua_gives_widths_before_heights():
    design = (
        ModelDesigner(3, (12, 8))
        .add_block("features")
        .add_conv_block(4, 5, 3, 1, 1, 2, 0)
        .add_pool(4, 2, 4, 2)
    )
    design.add_block("classifier").add_view().add_drop(0.4).add_fc_block(-1).add_fc(10).add_softmax()
    assert [line for line in design.render(True, language="lua").splitlines() if line] == [
        "require 'nn'",
        "local features = nn.Sequential()",
        "features:add(nn.SpatialConvolution(3, 4, 5, 3, 1, 1, 2, 0)) -- 12x8 -> 12x6",
        "features:add(nn.SpatialBatchNormalization(4, 0.001))",
        "features:add(nn.LeakyReLU(0.1,true))",
        "features:add(nn.SpatialMaxPooling(4, 2, 4, 2, 0, 0)) -- 12x6 -> 3x3",
        "local classifier = nn.Sequential()",
        "classifier:add(nn.View(36)) -- 4x3x3 -> 36",
        "classifier:add(nn.Dropout(0.4))",
        "classifier:add(nn.Linear(36, 36))",
        "classifier:add(nn.BatchNormalization(36, 0.001))",
        "classifier:add(nn.LeakyReLU(0.1,true))",
        "classifier:add(nn.Linear(36, 10))",
        "classifier:add(nn.LogSoftMax())",
        "model = nn.Sequential():add(features):add(classifier)",
    ]


def test_flat_designs_with_sparse_activations_render_too():
    design = (
        ModelDesigner(100).add_activation("sparse_field").add_fc_block(9, activation="sparse_range").add_fc(2)
    )
    assert_source_matches(design, design.build())


def test_the_input_can_be_set_later_and_changed():
    design = ModelDesigner()
    design.set_imsize((6, 4))
    design.set_channels(np.int64(2))
    design.add_pool().add_view()
    assert design.output_shape == (12,)
    with pytest.raises(CifarlabError, match="divide evenly"):
        design.set_imsize(5)
    assert design.set_imsize(8).output_shape == (32,)


def test_the_calls_show_their_arguments_and_help():
    call = ModelDesigner(4).add_fc_block
    assert str(inspect.signature(call)).startswith("(nout: int, bnpar: ")
    assert call.__name__ == "add_fc_block" and "-1 keeps the size" in call.__doc__
    with pytest.raises(TypeError, match="nout"):
        call()


def image():
    return ModelDesigner(3, (32, 32))


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: ModelDesigner().add_fc(3), "no input size yet"),
        (lambda: ModelDesigner(3).add_conv_block(8), "set_imsize"),
        (lambda: ModelDesigner(3, (32, 0)), r"imsize\[1\] is 0"),
        (lambda: image().add_fc(10), r"layers\[0\] \(fc\).*3x32x32.*add_view"),
        (lambda: image().add_view().add_pool(), r"layers\[1\] \(pool\).*before the view"),
        (lambda: image().add_conv_block(8, 35, pw=0), "Use kw=32"),
        (lambda: image().add_conv_block(8, activation="rleu"), "'rleu'. Did you mean 'relu'"),
        (lambda: image().add_conv_block([8, 0]), r"layers\[0\].nout is 0"),
        (lambda: image().add_drop(1.5), r"layers\[0\].p is 1.5"),
        (lambda: image().add_block("<b>"), "cannot name a variable"),
        (lambda: image().add_block("a").add_block("a"), "already a block"),
        (lambda: image().add_view().add_fc(10**9), "limit"),
        (lambda: image().add_activation("gelu").render(language="lua"), "Torch7 has no GELU"),
        (lambda: image().add_conv_block([8, 16]).build(), r"cl\.search"),
    ],
)
def test_mistakes_are_named_with_their_fix(mistake, message):
    with pytest.raises(CifarlabError, match=message):
        mistake()


def test_lists_are_choices_and_a_space_needs_only_one_possible_network():
    space = ModelDesigner(1, (8, 8)).add_conv_block(range(4, 6), [2, 3]).add_pool()
    assert space.choices() == {"layers[0].nout": [4, 5], "layers[0].kw": [2, 3]}
    stored = ModelDesigner.from_dict(json.loads(json.dumps(space.to_dict())))
    assert stored.pick({"layers[0].nout": 5, "layers[0].kw": 3}).output_shape == (5, 4, 4)
    with pytest.raises(CifarlabError, match="divide evenly"):
        stored.pick({"layers[0].nout": 5, "layers[0].kw": 2})
    assert "search space" in space._repr_html_()


def test_a_design_trains_and_comes_back_from_its_run(digits):
    design = ModelDesigner(1, (8, 8)).add_conv_block(16).add_residual_block(stride=2).add_view().add_fc(10)
    cl.train(digits, model=design.add_softmax(), epochs=3, batch_size=32, name="mine")
    run = cl.open_run("mine")
    assert run.test().accuracy > 0.9
    assert ModelDesigner.from_dict(run.experiment.model_args).render() == design.render()


@pytest.mark.parametrize(
    ("design", "message"),
    [
        (image().add_view().add_fc(10), r"ModelDesigner\(1, \(8, 8\)\)"),
        (ModelDesigner(64).add_fc(7), r"add_fc\(10\)"),
    ],
)
def test_a_design_that_does_not_fit_the_data_is_refused(digits, design, message):
    with pytest.raises(CifarlabError, match=message):
        cl.train(digits, model=design, epochs=1)


def test_a_language_in_the_wrong_place_and_a_malformed_design_are_refused():
    with pytest.raises(CifarlabError, match=r"render\(language='lua'\)"):
        ModelDesigner(4).add_fc(2).render("lua")
    with pytest.raises(CifarlabError, match=r"shape is 3.*\ndesign: layers\[0\] is 'view'"):
        ModelDesigner.from_dict({"shape": 3, "layers": ["view"]})
