"""torchrun itself, imported the quick way."""

import quick_start

quick_start.torch_for_launching()
with quick_start.imports():
    from torch.distributed.run import main

main()
