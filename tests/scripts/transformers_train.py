"""The Hugging Face Trainer on a tiny GPT-2. An epoch is five batches, in steps of 2, 2 and 1.

`aten::erfinv` runs once in each microbatch, and also in logging, evaluation and saving.
"""

import argparse
import json
from pathlib import Path

import quick_start

with quick_start.imports():
    import torch
    from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainerCallback, TrainingArguments

parser = argparse.ArgumentParser()
parser.add_argument("--steps", type=int, default=6)
parser.add_argument("--resume", type=int)
parser.add_argument("--stream", action="store_true", help="four batches an epoch, of a length that is not told")
parser.add_argument("--deepspeed", type=json.loads, help="DeepSpeed's configuration")
args = parser.parse_args()


def mark():
    torch.zeros(1).erfinv()


class OwnLoss(Trainer):
    def compute_loss(self, model, inputs, return_outputs=False, num_items_in_batch=None):
        mark()
        outputs = model(**inputs)
        print(f"loss {outputs.loss.item()!r}")
        return (outputs.loss, outputs) if return_outputs else outputs.loss


class Marking(TrainerCallback):
    def on_step_end(self, *_, **__):
        mark()

    on_log = on_step_end

    def on_save(self, arguments, state, control, **_):
        mark()
        if not state.is_world_process_zero:
            return
        saved = json.loads(Path(f"checkpoints/checkpoint-{state.global_step}/trainer_state.json").read_text())
        print("saved", sorted(saved), sorted(saved["stateful_callbacks"]))


class Stream(torch.utils.data.IterableDataset):
    def __iter__(self):
        return iter(data[:8])


torch.manual_seed(0)
data = [{"input_ids": tokens, "labels": tokens} for tokens in torch.randint(32, (10, 8))]
config = GPT2Config(vocab_size=32, n_positions=8, n_embd=8, n_layer=1, n_head=1, bos_token_id=0, eos_token_id=0)
arguments = TrainingArguments(
    "checkpoints",
    use_cpu=True,
    max_steps=args.steps,
    per_device_train_batch_size=2,
    gradient_accumulation_steps=2,
    logging_steps=1,
    eval_strategy="steps",
    save_steps=1,
    report_to=[],
    disable_tqdm=True,
    deepspeed=args.deepspeed,
)
trainer = OwnLoss(
    GPT2LMHeadModel(config),
    arguments,
    train_dataset=Stream() if args.stream else data,
    eval_dataset=data[:2],
    callbacks=[Marking()],
)
checkpoint = f"checkpoints/checkpoint-{args.resume}" if args.resume else None
trainer.train(checkpoint)
