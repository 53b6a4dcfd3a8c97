# What the jobs of faults.py that are not Megatron's have in common. Each adds its script and its flags.
experiment:
  exp_name: faults
  exp_dir: outputs/${experiment.exp_name}
  task:
    type: train
    entrypoint: ???
  runner:
    backend: torchrun
    nproc_per_node: 1

train:
  model:
    profile: true
