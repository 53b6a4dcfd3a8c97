"""The trainer's side of the `cupti` backend. `flagprof.sidecar.cupti` is the other side, in a process of its own."""
