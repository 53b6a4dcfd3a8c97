import sys
from pathlib import Path

sys.path.append(str(Path(__file__).parents[2] / "scripts"))

import quick_start

quick_start.torch_without_compiler()

from megatron.training import pretrain  # noqa: E402

pretrain()
