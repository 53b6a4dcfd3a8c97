"""What each vendor's runtime calls its launches."""

from __future__ import annotations

import re

CANN_LAUNCH = "Node@launch"
"""Ascend's, for a compute task or a collective."""

# Other vendors copy CUDA's names under prefixes of their own. Intel's are `urEnqueueKernelLaunch` and its variants.
LAUNCH = re.compile(
    r"^[a-z]\w*(?:Launch(?:\w*Kernel\w*|ByPtr|Grid\w*)?|InvokeKernel\w*|EnqueueKernelLaunch\w*)(?:_v\d+|_ptsz|_spt)*$"
    rf"|^{CANN_LAUNCH}$"
)
GRAPH_LAUNCH = re.compile(r"^[a-z]+GraphLaunch")
BEGIN_CAPTURE = re.compile(r"^\w*(?:(?:Stream|Queue)BeginCapture|RICaptureBegin)")
END_CAPTURE = re.compile(r"(?:Stream|Queue)EndCapture|RICaptureEnd")
