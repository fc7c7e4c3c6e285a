"""Kills a training process at random moments until it is let finish. Forking spares each one the imports."""

import os
import random
import signal
import sys
import threading
import time

from own_code import NOISY, ViewNet
from tqdm import tqdm

import cifarlab as cl
from cifarlab.stored import saver, store

KILLS = 20
SETTINGS = NOISY | {"model": ViewNet, "epochs": 60, "progress": False}

# Forked processes would share tqdm's lock, and a killed one could take it along.
tqdm.set_lock(threading.RLock())
tqdm.monitor_interval = 0
data = cl.load_data("digits")
# Saving after every step puts most kills inside a save, where they could do harm.
saver.SAVE_EVERY_SECONDS = saver.WORK_PER_SAVE = 0
cl.train(data, name="unbroken", **SETTINGS)
random.seed(0)
broken, steps = store.RunStore(None, "broken"), []
for _ in range(KILLS):
    target = broken.progress().step + random.randint(0, 8)
    if (child := os.fork()) == 0:
        cl.train(data, name="broken", **SETTINGS)
        os._exit(0)
    while broken.progress().step < target:
        if os.waitpid(child, os.WNOHANG)[0]:
            sys.exit("the run ended, or failed to resume, before it was killed")
        time.sleep(0.002)
    time.sleep(random.uniform(0, 0.02))
    os.kill(child, signal.SIGKILL)
    assert os.WIFSIGNALED(os.waitpid(child, 0)[1])
    steps.append(broken.progress().step)
    if steps[-1]:
        cl.open_run("broken").predictor  # noqa: B018 - the best weights are readable after every kill
print(*steps)
