"""The recipe auto under some budgets, beside fixed settings: accuracy, and the time before the test.

For a CPU without bfloat16 and VNNI, set ONEDNN_MAX_CPU_ISA, MKL_ENABLE_INSTRUCTIONS and FBGEMM_ENABLE_INSTRUCTIONS
to AVX2, and ATEN_CPU_CAPABILITY to avx2. Download the weights beforehand.
"""

import argparse
import json
import tempfile
import time

import vit_speed

import cifarlab as cl


def int8_beside_float(run, images):
    answers, seconds = [], []
    for precision in ("float32", "int8"):
        run.predict(images.subset(slice(64)), precision=precision)
        started = time.perf_counter()
        answers.append(run.predict(images, precision=precision).label)
        seconds.append(time.perf_counter() - started)
    return f"int8 is {seconds[0] / seconds[1]:.2f} times as fast, and agrees on {(answers[0] == answers[1]).mean():.2%}"


def measure(source, settings, split, compared):
    started, options = time.perf_counter(), dict(settings)
    data = cl.load_data(source, fit=options.pop("fit", None))
    with tempfile.TemporaryDirectory() as root:
        run = cl.train(data, root=root, progress=False, **options)
        seconds = time.perf_counter() - started
        report = run.test() if split == "test" else run.validate()
        if compared:
            print(int8_beside_float(run, data.test.subset(slice(compared))), flush=True)
        return f"{report.headline.partition(': ')[2]}; {run.loop.progress.step} steps; {seconds:.0f} s"


def classic_epoch(source):
    data = cl.load_data(source)
    training, _ = vit_speed.classic(data, vit_speed.choose_device("cpu"), None)
    return 50_000 / vit_speed.rate(training, vit_speed.choose_device("cpu"), samples=3)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("--budgets", type=float, nargs="*", default=[], help="in seconds")
    parser.add_argument("--shares", type=float, nargs="*", default=[], help="budgets in classic epochs")
    parser.add_argument(
        "--fixed", type=json.loads, nargs="*", default=[], help="keywords of cl.train, as JSON"
    )
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--split", choices=["validation", "test"], default="validation")
    parser.add_argument(
        "--int8", type=int, default=0, metavar="N", help="compare predictions on N test images"
    )
    options = parser.parse_args()
    if options.shares:
        epoch = vit_speed.in_new_process(classic_epoch, options.data)
        print(f"A classic epoch takes {epoch:,.0f} s.", flush=True)
        options.budgets += [round(share * epoch) for share in options.shares]
    for settings in [*({"recipe": "auto", "budget": budget} for budget in options.budgets), *options.fixed]:
        for seed in options.seeds:
            result = vit_speed.in_new_process(
                measure, options.data, settings | {"seed": seed}, options.split, options.int8
            )
            print(f"{settings}, seed {seed}: {result}", flush=True)
