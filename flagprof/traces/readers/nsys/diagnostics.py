"""What the messages that nsys keeps in its report say about lost records."""

from __future__ import annotations

import re

from flagprof.model.events import Info
from flagprof.traces.io.database import Database
from flagprof.traces.problems import without_repeats

_ERROR_SEVERITY = 3
_LOSS = re.compile(r"\b(?:dropped|lost|discarded|overflow(?:ed)?)\b|ran out of|size limit", re.I)
_NO_LOSS = re.compile(r"\b(?:might|may)\b|:\s*0\b|\b(?:0|no) (?:\w+ ){0,3}(?:dropped|lost)", re.I)
_OTHER_SOURCE = re.compile(r"sampl|sched|OS runtime|backtrace|ftrace|\bperf\b|\bETW\b|metrics|context switch", re.I)
_FAILED_FLUSH = re.compile(r"Flush\w* returned.*CUPTI_ERROR")
_NO_CUDA = re.compile(r"(?:No|Zero) CUDA events", re.I)
_WORTH_SHOWING = re.compile(r"driver version.*not supported", re.I)


def read_diagnostics(database: Database, info: Info) -> None:
    for text, severity in dict.fromkeys(database.rows("DIAGNOSTIC_EVENT", "", "text severity")):
        message = " ".join(str(text).split())
        report = f"nsys reported: {message[:200]}"
        if _NO_CUDA.search(message):
            info.gpu_traced = True
        if _reports_loss(message):
            info.losses.append(report.rstrip("."))
        elif _FAILED_FLUSH.search(message):  # A launch and its kernel go missing together, which no other check sees.
            info.doubts.append(report.rstrip("."))
        elif severity == _ERROR_SEVERITY or _WORTH_SHOWING.search(message):
            info.warnings.append(report)
    info.losses = without_repeats(info.losses)
    info.doubts = without_repeats(info.doubts)
    info.warnings = without_repeats(info.warnings)


def _reports_loss(message: str) -> bool:
    """Complete captures also say that events "might be missing", so only a definite report of loss counts."""
    for sentence in message.split(". "):
        if _LOSS.search(sentence) and not _NO_LOSS.search(sentence):
            return not _OTHER_SOURCE.search(sentence) and "/" not in sentence  # A path may hold any word.
    return False
