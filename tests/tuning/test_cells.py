from random import Random

import pytest
import torch
from torch import nn

from cifarlab.errors import CifarlabError
from cifarlab.models.zoo.cells import Attention, CellNetwork, LightweightConv, combine
from cifarlab.models.zoo.cells_genome import GENOMES, read_genome
from cifarlab.tuning.cell_space import CellSpace
from cifarlab.tuning.genes import draw_point


def count(*modules):
    return sum(weight.numel() for module in modules for weight in module.parameters())


def test_the_transformer_genome_is_two_of_torchs_encoder_layers():
    torch.manual_seed(0)
    cell = CellNetwork("transformer").cells[0]
    grid = torch.randn(2, 3, 4, 64)
    expected = grid.flatten(1, 2)
    for first in (0, 5):
        branches = list(cell.branches)[first : first + 5]
        (norm1, attention, *_), _, (norm2, widen, *_), (_, narrow, *_), _ = branches
        layer = nn.TransformerEncoderLayer(64, 8, 256, dropout=0, batch_first=True, norm_first=True)
        layer.self_attn.in_proj_weight = attention.project.weight
        layer.self_attn.in_proj_bias = attention.project.bias
        layer.self_attn.out_proj, layer.norm1, layer.norm2 = attention.mix, norm1, norm2
        layer.linear1, layer.linear2 = widen, narrow
        expected = layer(expected)
    torch.testing.assert_close(cell(grid).flatten(1, 2), expected, atol=1e-5, rtol=1e-5)


def test_the_evolved_transformer_has_the_published_layers():
    genome = read_genome("evolved-transformer")
    layers = [[branch.layer for branch in block.live] for block in genome.blocks]
    assert layers[:3] == [["glu", "identity"], ["conv1", "conv3"], ["separable9", "identity"]]
    assert genome.blocks[3:] == read_genome("transformer").blocks[3:]
    assert next(genome.state_widths(256))[2] == 2048
    assert genome.has_residual_path and genome.outputs == [6]


def test_narrow_states_are_extended_with_the_neutral_value():
    wide, narrow = torch.tensor([2.0, 3.0, 4.0]), torch.tensor([5.0])
    assert combine([wide, narrow], "add").tolist() == [7, 3, 4]
    assert combine([narrow, wide], "multiply").tolist() == [10, 3, 4]
    assert combine([narrow, wide], "concatenate").tolist() == [5, 2, 3, 4]


def test_a_lightweight_kernel_sums_to_one_and_is_shared():
    layer = LightweightConv(16, 3)
    torch.testing.assert_close(layer(torch.ones(1, 3, 3, 16))[0, 1, 1], torch.ones(16))
    same_planes = layer(torch.randn(1, 3, 3, 1).expand(-1, -1, -1, 16))
    torch.testing.assert_close(same_planes[..., 0], same_planes[..., 1])
    assert not torch.allclose(same_planes[..., 0], same_planes[..., 2])


def test_attention_reaches_across_the_grid():
    grid = torch.randn(1, 3, 3, 8, requires_grad=True)
    Attention(8, 16, 4)(grid)[0, 0, 0].sum().backward()
    assert grid.grad[0, 2, 2].abs().sum() > 0


@pytest.mark.parametrize("shape", [(1, 8, 8), (3, 9, 30), (1, 1, 5)])
def test_allowed_random_designs_train_and_lie_in_the_window(shape):
    space, random = CellSpace(), Random(shape[2])
    reference = CellNetwork("transformer")
    points = filter(space.allow, (draw_point(space.genes, random) for _ in range(2000)))
    for _ in range(4):
        arguments = space.settings(next(points))["model_args"]
        network = CellNetwork(**arguments, num_classes=7, input_shape=shape)
        size = count(network.cells, network.norm)
        assert size == read_genome(arguments["genome"]).count_parameters(arguments["scale"])
        assert size == pytest.approx(count(reference.cells, reference.norm), rel=0.15)
        logits = network(torch.randn(2, *shape))
        logits.sum().backward()
        assert logits.shape == (2, 7)
        assert all(weight.grad is not None for weight in network.parameters())


@pytest.mark.parametrize("name", GENOMES)
def test_a_seed_is_its_own_network(name):
    space = CellSpace(name)
    assert space.allow(space.start)
    assert count(CellNetwork(**space.settings(space.start)["model_args"])) == count(CellNetwork(name))


def test_genes_that_build_nothing_do_not_make_a_new_design():
    space = CellSpace("transformer")
    silent = {"1.right.activation": "swish", "0.right.width": 9, "1.combiner": "multiply"}
    assert space.identify(space.start | silent) == space.identify(space.start)
    assert space.identify(space.start | {"1.left.width": 7}) != space.identify(space.start)


@pytest.mark.parametrize(
    "change", [{"1.left.layer": "dead"}, {"0.right.layer": "conv1"}, {"5.combiner": "multiply"}]
)
def test_two_dead_branches_or_a_cut_residual_path_are_not_allowed(change):
    space = CellSpace("transformer")
    assert not space.allow(space.start | change)


@pytest.mark.parametrize(
    ("left", "message"),
    [
        ({"layer": "atention8"}, r"blocks\[1\].left.layer.*attention8"),
        ({"layer": "dead"}, r"both branches of blocks\[1\]"),
        ({"layer": "glu", "input": 4}, "reads state 4"),
    ],
)
def test_a_bad_genome_is_refused_by_place(left, message):
    genome = read_genome("transformer").model_dump()
    genome["blocks"][1]["left"] = left
    with pytest.raises(CifarlabError, match=message):
        CellNetwork(genome)
