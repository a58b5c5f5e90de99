"""The same small model under each framework. Those are imported only by the job that runs them."""

import sys

import torch
from models import WIDTH, Net
from torch.utils.data import DataLoader, TensorDataset


def lightning(folder, batches, layers=4, plain=None, **options):
    """With `plain`, torch.profiler records every batch into that file, in place of the recorder."""
    from lightning.pytorch import Callback, LightningModule, Trainer

    from tracemend.recording.frameworks.lightning import TracemendProfiler

    class Model(LightningModule):
        def __init__(self):
            super().__init__()
            self.net, self.kept = Net(layers), []

        def training_step(self, batch):
            self.kept.append(torch.empty(1000))  # a leak, so that the curve has a shape
            return self.net(batch[0]).square().mean()

        def configure_optimizers(self):
            return torch.optim.AdamW(self.parameters())

    class Plain(Callback):
        profiler = torch.profiler.profile(profile_memory=True)

        def on_train_start(self, *_):
            self.profiler.start()

        def on_train_end(self, *_):
            self.profiler.stop()
            self.profiler.export_chrome_trace(plain)

    quiet = dict.fromkeys(("enable_progress_bar", "enable_model_summary", "logger"), False)
    trainer = Trainer(
        accelerator="cpu",
        max_steps=batches,
        enable_checkpointing=False,
        profiler=None if plain else TracemendProfiler(folder, **options),
        callbacks=[Plain()] if plain else [],
        **quiet,
    )
    trainer.fit(Model(), DataLoader(TensorDataset(torch.ones(batches, WIDTH))))


def hugging_face(folder):
    from transformers import LlamaConfig, LlamaForCausalLM, Trainer, TrainingArguments

    from tracemend.recording.frameworks.huggingface import TracemendCallback

    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2}
    model = LlamaForCausalLM(LlamaConfig(vocab_size=32, num_hidden_layers=2, **sizes))
    data = [{"input_ids": torch.arange(8), "labels": torch.arange(8)}] * 64
    arguments = TrainingArguments(
        "output",
        max_steps=4,
        gradient_accumulation_steps=2,
        save_strategy="no",
        report_to=[],
        use_cpu=True,
    )
    callback = TracemendCallback(folder, steps=[1, 2])
    Trainer(model, arguments, train_dataset=data, callbacks=[callback]).train()


def composer(folder):
    from composer import Trainer
    from composer.models import ComposerClassifier

    from tracemend.recording.frameworks.composer import TracemendCallback

    model = ComposerClassifier(Net(), num_classes=WIDTH)
    data = TensorDataset(torch.ones(32, WIDTH), torch.zeros(32, dtype=torch.long))
    Trainer(
        model=model,
        optimizers=torch.optim.SGD(model.parameters(), lr=0.01),
        train_dataloader=DataLoader(data, batch_size=4),
        max_duration="8ba",
        device="cpu",
        progress_bar=False,
        callbacks=[TracemendCallback(folder)],
    ).fit()


if __name__ == "__main__":
    composer(sys.argv[1])
