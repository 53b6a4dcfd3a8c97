"""What takes a run's events: its findings and its timeline."""

from __future__ import annotations

from dataclasses import dataclass

from flagprof.analysis.explain import trusted
from flagprof.analysis.explain.explain import Question, Study, study
from flagprof.analysis.explain.explanation import Explanation
from flagprof.analysis.explain.subject import MOST_KERNELS, Subject
from flagprof.analysis.lanes.build import scenes_of
from flagprof.analysis.lanes.scene import Scenes
from flagprof.errors import FlagprofError
from flagprof.model.summary import Run

_TOO_LARGE = (
    f"One step has over {MOST_KERNELS:,} kernels, which is too many to replay for a page. "
    "Run `flagprof explain`, or choose ranks with --rank."
)


@dataclass
class Inside:
    explanation: Explanation | None = None
    """Only for a report on one run."""
    scenes: Scenes | None = None
    why_not: str = ""
    """Why there are no scenes."""
    why_no_replay: str = ""

    @classmethod
    def of(cls, run: Run, question: Question, standouts: list[int], sides: int) -> Inside:
        """`standouts` are the ranks that the answer names. Each of the `sides` has an equal share of the page."""
        if not run.has_data:
            return cls(why_not="No step was captured. Capture some with `profile: true` or `flagprof trigger`.")
        inside = cls()
        try:
            subject = Subject.of(run)
            if subject.size > MOST_KERNELS and not subject.obstacle:
                subject.obstacle = _TOO_LARGE
            found = study(subject, question) if sides == 1 else None
            replay = inside._take(found) if found else inside._replay(subject, question)
            if any(rank.events is None for rank in subject.job.ranks.values()):
                raise FlagprofError("Only summaries are here, and a timeline needs the events. Give the traces.")
            findings = list(zip(found.explanation.findings, found.eased, strict=True)) if found else []
            inside.scenes = scenes_of(
                subject.job, question.rules, question.workers, replay, findings, standouts, page_share=1 / sides
            )
        except FlagprofError as error:
            inside.why_not = str(error)
        return inside

    def _take(self, found: Study) -> trusted.Replay | None:
        self.explanation = found.explanation
        self.why_no_replay = found.explanation.why_no_gains or ""
        return found.replay

    def _replay(self, subject: Subject, question: Question) -> trusted.Replay | None:
        try:
            return trusted.replay(subject, question.rules, question.workers)
        except trusted.UntrustedError as error:
            self.why_no_replay = str(error)
            return None
