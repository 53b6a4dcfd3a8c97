"""The words that a question's options choose from. The command line loads this at every start, so it is light."""

from flagprof.enums import StrEnum


class Grouping(StrEnum):
    """What the rows of a flat profile are."""

    KERNEL = "kernel"
    CATEGORY = "category"
    OPERATOR = "operator"
    MODULE = "module"
    RANGE = "range"


class MemoryLevel(StrEnum):
    """The memory whose bytes a roofline counts."""

    HBM = "HBM"
    L2 = "L2"
    L1 = "L1"
    LDS = "LDS"


class ExportTable(StrEnum):
    """What the rows of an exported table are."""

    STEPS = "steps"
    KERNELS = "kernels"
    EVENTS = "events"
