"""Lightning's own loop. An epoch is five batches, in steps of 2, 2 and 1.

`aten::erfinv` runs once in each microbatch, and also in logging, validation and saving.
"""

import argparse
import importlib

import quick_start

parser = argparse.ArgumentParser()
parser.add_argument("--package", default="lightning.pytorch")
parser.add_argument("--steps", type=int, default=6)
parser.add_argument("--resume", type=int)
parser.add_argument("--overflow", type=int, help="the step whose update the gradient scaler skips")
parser.add_argument("--manual", action="store_true", help="step two optimizers by hand in each batch")
parser.add_argument("--validate-every", type=int, help="in batches")
parser.add_argument("--tune", action="store_true", help="look for a learning rate first, with no marks")
parser.add_argument("--deepspeed", action="store_true")
args = parser.parse_args()
with quick_start.imports():
    import torch

    pl = importlib.import_module(args.package)


marks_are_on = True


def mark():
    if marks_are_on:
        torch.zeros(1).erfinv()


class Model(pl.LightningModule):
    def __init__(self):
        super().__init__()
        self.layers = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.Linear(4, 1))
        self.automatic_optimization = not args.manual

    def training_step(self, batch):
        mark()
        loss = self.layers(batch).float().square().mean()
        print(f"loss {loss.item()!r}")
        self.log("loss", loss)
        if args.manual:
            self.manual_backward(loss)
            for optimizer in self.optimizers():
                optimizer.step()
                optimizer.zero_grad()
        if self.global_step == args.overflow:
            return loss * float("inf")
        return loss

    def validation_step(self, batch):
        mark()

    def on_save_checkpoint(self, checkpoint):
        mark()
        print("saved", sorted(checkpoint), sorted(checkpoint["callbacks"]))

    def configure_optimizers(self):
        if args.manual:
            return [torch.optim.AdamW(layer.parameters()) for layer in self.layers]
        return [torch.optim.AdamW(self.parameters())]


class Logger(pl.loggers.Logger):
    name = "marking"
    version = 0

    def log_hyperparams(self, params):
        pass

    def log_metrics(self, metrics, step):
        mark()


class DeepSpeedOnCpu(pl.strategies.DeepSpeedStrategy):
    """Without the checks for a GPU. The process group is there already."""

    def setup_environment(self):
        self.parallel_devices = [torch.device("cpu", 0)]  # DeepSpeed is given the index.
        self.set_world_ranks()


torch.manual_seed(0)
data = torch.utils.data.DataLoader(torch.rand(10, 4), batch_size=2)
scaler = torch.amp.GradScaler("cpu", init_scale=2.0)
saving = pl.callbacks.ModelCheckpoint("checkpoints", "{step}", every_n_train_steps=1, save_top_k=-1)
trainer = pl.Trainer(
    accelerator="cpu",
    strategy=DeepSpeedOnCpu(stage=1, reduce_bucket_size=1000) if args.deepspeed else "auto",
    max_steps=args.steps,
    accumulate_grad_batches=1 if args.manual else 2,
    val_check_interval=args.validate_every,
    plugins=[] if args.overflow is None else [pl.plugins.MixedPrecision("16-mixed", "cpu", scaler)],
    callbacks=[] if args.resume else [saving],
    enable_checkpointing=not args.resume,
    logger=Logger(),
    log_every_n_steps=1,
    enable_progress_bar=False,
    enable_model_summary=False,
)
if args.tune:
    marks_are_on = False
    pl.tuner.Tuner(trainer).lr_find(Model(), data, num_training=6, update_attr=False, early_stop_threshold=None)
    marks_are_on = True
checkpoint = f"checkpoints/step={args.resume}.ckpt" if args.resume else None
trainer.fit(Model(), data, data, ckpt_path=checkpoint)
print("scale", scaler.get_scale())
