"""What runs before the trainer: the command line of `toy-run`."""

from flagprof.extend import Launch, Launcher


class ToyLauncher(Launcher):
    required_options = ("--output",)

    def build(self, setting):
        output = setting.folder / "toy-run"
        trace = output / f"rank{setting.identity.rank}.toy"
        return Launch([setting.binary, "--output", str(trace), *setting.tool.arguments, "--"], output)
