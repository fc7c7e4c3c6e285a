import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from own_code import same_weights, without_seconds
from two_ranks import OWN, PLAIN

import cifarlab as cl


@pytest.mark.skipif(sys.platform != "linux", reason="names Linux's loopback interface")
def test_two_processes_train_one_run(digits):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    launch = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
    process = subprocess.run(
        [*launch, f"--master-port={port}", Path(__file__).with_name("two_ranks.py")],
        env=os.environ | {"GLOO_SOCKET_IFNAME": "lo", "CUDA_VISIBLE_DEVICES": ""},
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert process.returncode == 0, process.stderr
    (printed,) = [line for line in process.stdout.splitlines() if line.startswith("{")]
    assert json.loads(printed)["status"] == "finished"

    for name, settings in (("plain", PLAIN), ("own", OWN)):
        shared, alone = cl.open_run(name), cl.train(digits, name=f"{name}-alone", progress=False, **settings)
        torch.testing.assert_close(shared.model.state_dict(), alone.model.state_dict(), rtol=0, atol=1e-5)
        for together, single in zip(without_seconds(shared), without_seconds(alone), strict=True):
            assert together == pytest.approx(single, abs=1e-5)
    assert without_seconds(cl.open_run("restless")) == without_seconds(cl.open_run("restless-resumed"))
    assert len(cl.open_run("restless-resumed").store.log_files) == 1
    torch.testing.assert_close(torch.load("rank0.pt"), torch.load("rank1.pt"), rtol=0, atol=0)
    assert same_weights(cl.open_run("noisy").model, cl.open_run("resumed").model)
