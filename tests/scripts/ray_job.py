"""Three Ray actors that train, on a cluster of their own. The argument says how flagprof gets into them."""

import json
import os
import sys
import tempfile
from pathlib import Path

# Ray asks the clouds' metadata addresses where it runs, even with usage statistics off, unless this file exists.
os.environ["HOME"] = os.getcwd()
Path("ray_bootstrap_config.yaml").write_text("{}")
os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"  # Else it replaces 127.0.0.1 by its route to a public address.
os.environ["PYTHONPATH"] = os.pathsep.join([str(Path(__file__).parent), *filter(None, [os.getenv("PYTHONPATH")])])

import ray  # noqa: E402

import flagprof  # noqa: E402

RANKS = 3
way = sys.argv[1]
settings = json.loads(Path("job.yaml").read_text())


@ray.remote(num_cpus=0)
class Worker:
    def join(self, rank):
        from lone_loop import make_optimizer, torch

        if way == "inside":
            flagprof.attach(settings)
            os.environ.update(RANK=str(rank), WORLD_SIZE=str(RANKS))
        self.optimizer = make_optimizer()
        if way == "hook":
            torch.distributed.init_process_group("gloo", "tcp://127.0.0.1:29500", rank=rank, world_size=RANKS)

    def train(self):
        from lone_loop import train

        train(self.optimizer)
        return "trained"


runtime_env = {}
if way == "hook":
    runtime_env = {"worker_process_setup_hook": "flagprof.attach", "env_vars": {"FLAGPROF_CONFIG": "job.yaml"}}
with tempfile.TemporaryDirectory(dir="/tmp") as folder:  # A socket's path has to be short.
    ray.init(
        address="local",
        num_cpus=1,
        num_gpus=0,
        include_dashboard=False,
        object_store_memory=80 << 20,
        runtime_env=runtime_env,
        _node_ip_address="127.0.0.1",
        _temp_dir=folder,
    )
    workers = [Worker.remote() for _ in range(RANKS)]
    ray.get([worker.join.remote(rank) for rank, worker in enumerate(workers)])
    print(*ray.get([worker.train.remote() for worker in workers]))
    ray.shutdown()
