import ctypes
import platform
import sys
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
import timm
import torch
from torch import nn
from torch.overrides import TorchFunctionMode

import cifarlab as cl
from cifarlab.training import hardware

KAGGLES_BUILD = ["sm_70", "sm_75", "sm_80", "sm_86", "sm_90", "sm_100", "sm_120"]
GPUS = {"P100": (6, 0), "T4": (7, 5), "L4": (8, 9), "future": (13, 0)}
SHORTAGES = [
    lambda: torch.OutOfMemoryError(
        "CUDA out of memory. Tried to allocate 2.00 GiB. GPU 0 has a total capacity"
    ),
    lambda: RuntimeError("MPS backend out of memory (MPS allocated: 9.00 GB, max allowed: 9.07 GB)."),
    lambda: RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`"),
    # In a thread, since glibc gives one whose request has failed another kind of heap.
    lambda: ThreadPoolExecutor(1).submit(torch.empty, 2**60, dtype=torch.uint8).exception(),
]


@pytest.fixture
def install(monkeypatch):
    def install(*names, build=KAGGLES_BUILD):
        for function, answer in {
            "is_available": lambda: True,
            "device_count": lambda: len(names),
            "current_device": lambda: 0,
            "get_arch_list": lambda: build,
            "get_device_name": lambda gpu: names[gpu],
            "get_device_capability": lambda gpu: GPUS[names[gpu]],
        }.items():
            monkeypatch.setattr(torch.cuda, function, answer)
        hardware._say_once.cache_clear()

    return install


@pytest.mark.parametrize(
    ("gpus", "build", "chosen"),
    [
        (["T4"], KAGGLES_BUILD, "cuda:0"),
        (["L4"], KAGGLES_BUILD, "cuda:0"),
        (["P100", "T4"], KAGGLES_BUILD, "cuda:1"),
        (["P100"], ["sm_50", "sm_60", "sm_90a"], "cuda:0"),
        (["future"], KAGGLES_BUILD, "cpu"),
        (["future"], [*KAGGLES_BUILD, "compute_120"], "cuda:0"),
        (["L4"], ["gfx90a", "gfx1100"], "cuda:0"),
    ],
)
def test_a_gpu_is_chosen_only_if_torch_has_code_for_it(install, said, gpus, build, chosen):
    install(*gpus, build=build)
    assert str(hardware.choose_device(None)) == chosen


def test_kaggles_p100_is_passed_over_or_refused_by_name(install, said):
    install("P100")
    assert [hardware.choose_device(None).type for _ in range(2)] == ["cpu", "cpu"]
    assert len(said) == 1 and "P100" in said[0] and "Using the CPU" in said[0]
    with pytest.raises(cl.CifarlabError, match="no code for the P100.*T4"):
        hardware.choose_device("cuda")


class AttentionAsOnMps(TorchFunctionMode):
    calls = 0

    def __torch_function__(self, function, types, args=(), kwargs=None):
        result = function(*args, **kwargs or {})
        if function is nn.functional.scaled_dot_product_attention:
            self.calls += 1
            return result if all(part.is_contiguous() for part in args[:3]) else -result
        return result


def test_attention_on_mps_gets_contiguous_tensors():
    model, images = timm.create_model("test_vit", img_size=32), torch.rand(2, 3, 32, 32)
    expected = model(images)
    with AttentionAsOnMps() as mps:
        assert not torch.allclose(model(images), expected)
        with hardware.Hardware(torch.device("mps"), "float32").autocast():
            torch.testing.assert_close(model(images), expected)
    assert mps.calls


class Hungry(nn.Sequential):
    def __init__(self, most=64, shortage=0):
        super().__init__(nn.Flatten(), nn.Linear(64, 10))
        self.most, self.shortage = most, shortage

    def forward(self, images):
        if len(images) > self.most and (self.training or not self.most):
            raise SHORTAGES[self.shortage]()
        return super().forward(images)


@pytest.mark.parametrize("shortage", range(len(SHORTAGES)))
def test_running_out_of_memory_says_what_to_lower(digits, said, shortage):
    def train(most, **settings):
        arguments = {"most": most, "shortage": shortage}
        return cl.train(
            digits, model=Hungry, model_args=arguments, epochs=1, name="a", device="cpu", **settings
        )

    with pytest.raises(cl.CifarlabError, match="^Out of memory.*smaller model") as caught:
        train(0)
    assert "shape" not in str(caught.value)
    with pytest.raises(
        torch.OutOfMemoryError, match="^Out of memory.*Halve batch_size and double accumulate"
    ):
        train(200, batch_size=256)
    assert train(200, batch_size=128, accumulate=2).status == "finished"


class Wide(nn.Sequential):
    def __init__(self):
        super().__init__(nn.Flatten(), nn.Linear(64, 10))

    def forward(self, images):
        return super().forward(images) * torch.ones(2**19, len(images))[0, 0]  # 2 MB for each image.


@pytest.mark.skipif(sys.platform != "linux" or platform.libc_ver()[0] != "glibc", reason="needs glibc")
def test_a_kernel_does_not_keep_its_peak_memory(digits, said):
    settings = {"model": Wide, "epochs": 1, "val_fraction": 0, "device": "cpu"}
    cl.train(digits, limit=4, batch_size=4, **settings)
    ctypes.CDLL(None).malloc_trim(0)
    process = psutil.Process()
    before, run = process.memory_info().rss, cl.Run(digits, limit=200, batch_size=100, **settings)
    during = [process.memory_info().rss for _ in run.steps()]
    assert max(during) > before + 150e6 and process.memory_info().rss < before + 50e6
