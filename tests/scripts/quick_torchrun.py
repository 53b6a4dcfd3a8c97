"""torchrun itself, imported the quick way."""

import quick_start

with quick_start.imports():
    from torch.distributed.run import main

main()
