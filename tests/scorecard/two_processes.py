"""One process of a distributed training run. Arguments: the model's folder, settings, and out."""

import json
import sys
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, Trainer, TrainingArguments

import probes

folder, settings, out = sys.argv[1], json.loads(sys.argv[2]), Path(sys.argv[3])
arguments = TrainingArguments(
    out / "trainer",
    max_steps=3,
    logging_steps=1,
    per_device_train_batch_size=2,
    save_strategy="no",
    report_to=[],
    use_cpu=True,
    ddp_backend="gloo",
    ddp_timeout=600,
)
card = out / f"card-{arguments.process_index}"
tokenizer = AutoTokenizer.from_pretrained(folder)
callback = probes.ScorecardCallback(tokenizer, every=2, out=card, layer=2, settings=settings)
data = [{"input_ids": ids, "labels": ids} for ids in torch.arange(128).view(16, 8)]
model = AutoModelForCausalLM.from_pretrained(folder)
Trainer(model, arguments, train_dataset=data, callbacks=[callback]).train()
