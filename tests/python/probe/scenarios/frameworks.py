"""Bad values, and healthy runs, under transformers, TRL and Lightning, for test_origins.py."""

import os

import bad_row
import datasets
import lightning
import torch
import train
import transformers
from forks import run_all, scenario
from tokenizers import Tokenizer, models
from torch.utils._python_dispatch import _disable_current_modes
from torch.utils.data import DataLoader
from transformers import GPT2LMHeadModel, LlamaForCausalLM, T5ForConditionalGeneration
from trl import SFTConfig, SFTTrainer

ROWS = slice(1100, 1200)


def fine_tune(change, **options):
    words = Tokenizer(models.WordLevel({"end": 0}, unk_token="end"))
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=words, eos_token="end", pad_token="end")
    dataset = change(datasets.Dataset.from_list([{"input_ids": row["input_ids"]} for row in bad_row.make_rows()[ROWS]]))
    options = bad_row.options(per_device_train_batch_size=8, bf16=False, gradient_checkpointing=False, **options)
    trainer = SFTTrainer(train.build_model(), SFTConfig(**options), train_dataset=dataset, processing_class=tokenizer)
    print("holders", [index for index, row in enumerate(trainer.train_dataset) if 300 in row["input_ids"]])
    trainer.train()


@scenario
def trl_shuffled():
    fine_tune(lambda dataset: dataset.shuffle(seed=1))


@scenario
def trl_packed():
    fine_tune(lambda dataset: dataset, packing=True, max_length=24)


@scenario
def under_lightning():
    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.embedding = torch.nn.Embedding(257, 2)

        def training_step(self, batch):
            print("steps", self.global_step)
            return self.embedding(batch["tokens"]).sum()

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), lr=0.1)

    rows = [{"tokens": torch.tensor(row["input_ids"])} for row in bad_row.make_rows()[ROWS]]
    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    trainer = lightning.Trainer(accelerator="cpu", max_epochs=1, accumulate_grad_batches=2, **quiet)
    torch.manual_seed(0)
    trainer.fit(Module(), DataLoader(rows, batch_size=4, shuffle=True, num_workers=1))


def llama():
    sizes = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
    return LlamaForCausalLM(transformers.LlamaConfig(vocab_size=257, attn_implementation="eager", **sizes))


def t5():
    sizes = {"d_model": 16, "d_kv": 8, "d_ff": 32, "num_layers": 1, "num_heads": 2}
    return T5ForConditionalGeneration(transformers.T5Config(vocab_size=257, decoder_start_token_id=0, **sizes))


def gpt2():
    return GPT2LMHeadModel(train.build_model().config)


@scenario
def overflow_before_generate():
    model = llama().half().eval()
    mlp = model.model.layers[1].mlp
    with torch.no_grad():
        mlp.gate_proj.weight *= 30_000
        mlp.up_proj.weight *= 30_000
    model.generate(torch.tensor([[5, 6, 7]]), do_sample=True, top_k=5, max_new_tokens=2)


def train_and_generate(build):
    torch.manual_seed(0)
    model = build()
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)
    mask = torch.ones(2, 8, dtype=torch.int64)
    mask[0, :3] = 0
    results = []
    for tokens in DataLoader(torch.randint(3, 257, (6, 8)), batch_size=2, shuffle=True):
        loss = model(tokens, attention_mask=mask, labels=tokens.masked_fill(mask == 0, -100)).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        results.append(loss.item().hex())
    sampling = {"do_sample": True, "top_k": 5, "top_p": 0.9, "max_new_tokens": 4, "pad_token_id": 0}
    return [*results, model.eval().generate(tokens, attention_mask=mask, **sampling).tolist()]


@scenario
def healthy():
    probed = [train_and_generate(build) for build in (gpt2, llama, t5)]
    with _disable_current_modes():
        return {"probed": probed, "bare": [train_and_generate(build) for build in (gpt2, llama, t5)]}


if __name__ == "__main__":
    os.environ["HF_DATASETS_CACHE"] = os.getcwd()
    run_all()
