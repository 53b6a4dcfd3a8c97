"""The adapter for the toy framework."""

from flagprof.extend import Trainer, after_import


def _install(marks):
    def patch(framework):
        marks.claim_at(framework.Loop, "fit")
        marks.steps(framework.Loop, "train_step", number=lambda loop: loop.finished_steps)
        marks.phase(framework.Loop, "forward", "forward")

    after_import("toyframework", patch)


TRAINER = Trainer(source="toy", title="the toy framework", install=_install, packages=("toyframework",))
