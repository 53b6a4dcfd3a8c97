"""torch.profiler, whose traces the Kineto library writes."""

from flagprof.traces.readers.declaration import Format, LazyReader, Tool

TOOL = Tool("kineto")

_READER = LazyReader(f"{__name__}.reader")
TIMELINE = Format("kineto", 5, _READER.recognises, _READER.read, tool=TOOL)
