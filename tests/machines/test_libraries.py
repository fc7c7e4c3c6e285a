"""Corners of timm and of torch's exporter."""

import pytest
import timm
import torch
from torch import nn

import cifarlab as cl
from cifarlab.models.backbones import create_backbone


def test_a_timm_model_with_no_group_matcher_still_learns_more_slowly_below(digits, said, monkeypatch):
    monkeypatch.delattr(timm.models.ResNet, "group_matcher")
    settings = {"pretrained": False, "image_size": 32, "limit": 16, "epochs": 1, "val_fraction": 0}
    run = cl.Run(digits, model="test_resnet", layer_decay=0.5, freeze=1, **settings)
    frozen = [name for name, weight in run.model.named_parameters() if not weight.requires_grad]
    assert frozen == ["conv1.0.weight", "conv1.1.weight", "conv1.1.bias"]
    assert run.fit(progress=False).status == "finished"


def test_a_timm_encoder_with_no_head_is_refused_by_name():
    with torch.device("meta"), pytest.raises(cl.CifarlabError, match="mobilenetv5_300m_enc is an encoder"):
        create_backbone("mobilenetv5_300m_enc", False, 10, (3, 64, 64), {})


class Bessel(nn.Sequential):
    def __init__(self):
        super().__init__(nn.Flatten(), nn.Linear(64, 10))

    def forward(self, images):
        return super().forward(torch.special.bessel_j0(images))


def test_an_operation_that_onnx_lacks_is_named(digits, said):
    run = cl.train(digits, model=Bessel, epochs=1, limit=16)
    with pytest.raises(cl.CifarlabError, match=r"bessel_j0.*try a \.pt2 file") as caught:
        run.export("model.onnx")
    assert "branch" not in str(caught.value)
    assert run.export("model.pt2").exists()
