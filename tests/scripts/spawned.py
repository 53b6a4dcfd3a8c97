"""Three workers that `multiprocessing` starts, each of which calls `flagprof.attach`.

    spawned.py START_METHOD SETTINGS CODE

Each runs CODE, in which `attach()` and `join()` come wherever a test wants them.
"""

import json
import multiprocessing
import os
import sys
from pathlib import Path

import flagprof
from lone_loop import make_optimizer, torch, train

RANKS = 3


def work(rank):
    def attach():
        flagprof.attach(json.loads(sys.argv[2]))

    def join():
        torch.distributed.init_process_group("gloo", Path("store").absolute().as_uri(), rank=rank, world_size=RANKS)

    exec(sys.argv[3], {"os": os, "torch": torch, "make_optimizer": make_optimizer, "train": train} | locals())
    if torch.distributed.is_initialized():
        torch.distributed.barrier()
        torch.distributed.destroy_process_group()


if __name__ == "__main__":
    context = multiprocessing.get_context(sys.argv[1])
    workers = [context.Process(target=work, args=(rank,)) for rank in range(RANKS)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    sys.exit(any(worker.exitcode for worker in workers))
