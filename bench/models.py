"""Published PyTorch models, each with an example call, for the benchmarks and examples that download them."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import torch
import transformers

import accy

# Each model's repository on the Hugging Face hub, and the commit that was measured.
MINILM = "sentence-transformers/all-MiniLM-L6-v2", "1110a243fdf4706b3f48f1d95db1a4f5529b4d41"
BERT = "google-bert/bert-base-uncased", "86b5e0934494bd15c9632b12f734a8a67f723594"
VIT = "google/vit-base-patch16-224", "3f49326eb077187dfe1c2a2bb15fbd74e6ab91e3"
DISTILGPT2 = "distilbert/distilgpt2", "2290a62682d06624634c1f46a6ad5be0f47f38aa"
SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct", "12fd25f77366fa6b3b4b768ec3050bf629380bac"
WHISPER = "openai/whisper-tiny", "169d4a4341b33bc18d8881c4b69c2e104e1cc0af"
TEXT = "A systolic array keeps its weights in place, and passes activations and partial sums from cell to cell. "

Checkpoint = tuple[str, str]


class Call(NamedTuple):
    """A module in evaluation mode, and the keyword arguments of an example call."""

    module: torch.nn.Module
    arguments: Mapping[str, object]

    def program(self) -> accy.Program:
        return accy.from_torch(self.module, kwargs=self.arguments)


def pretrained(kind: str, checkpoint: Checkpoint) -> torch.nn.Module:
    """A checkpoint in float32. `kind` names a class of transformers, such as AutoModel."""
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    repository, revision = checkpoint
    return getattr(transformers, kind).from_pretrained(repository, revision=revision, dtype=torch.float32).eval()


def tokenizer(checkpoint: Checkpoint) -> transformers.PreTrainedTokenizerBase:
    repository, revision = checkpoint
    return transformers.AutoTokenizer.from_pretrained(repository, revision=revision)


def encoder(checkpoint: Checkpoint, batch: int = 2, tokens: int = 128) -> Call:
    """A BERT, on sentences that are padded to `tokens`. Each is longer than the last, so that the mask matters."""
    sentences = [TEXT * (number + 1) for number in range(batch)]
    settings = {"padding": "max_length", "truncation": True, "max_length": tokens, "return_tensors": "pt"}
    return Call(pretrained("AutoModel", checkpoint), dict(tokenizer(checkpoint)(sentences, **settings)))


def decoder(checkpoint: Checkpoint, tokens: int = 1, cached: int = 31) -> Call:
    """A language model, on `tokens` new tokens after `cached` in its KV cache. With none cached, it has no cache."""
    module, total = pretrained("AutoModelForCausalLM", checkpoint), cached + tokens
    ids = tokenizer(checkpoint)(TEXT * total, truncation=True, max_length=total, return_tensors="pt").input_ids
    if not cached:
        return Call(module, {"input_ids": ids, "use_cache": False})
    with torch.no_grad():
        cache = module(ids[:, :cached], use_cache=True).cache
    return Call(module, {"input_ids": ids[:, cached:], "attention_mask": torch.ones_like(ids), "cache": cache})


def vit(batch: int = 1) -> Call:
    return Call(pretrained("AutoModelForImageClassification", VIT), {"pixel_values": _uniform(batch, 3, 224, 224)})


def whisper_encoder() -> Call:
    return Call(pretrained("AutoModel", WHISPER).encoder, {"input_features": _uniform(1, 80, 3000)})


def lstm() -> Call:
    """Two bidirectional layers, with random weights."""
    torch.manual_seed(0)
    module = torch.nn.LSTM(128, 256, num_layers=2, batch_first=True, bidirectional=True)
    return Call(module.eval(), {"input": _uniform(4, 32, 128)})


def _uniform(*shape: int) -> torch.Tensor:
    return torch.rand(shape, generator=torch.Generator().manual_seed(0)) * 2 - 1


MODELS: dict[str, Callable[[], Call]] = {
    "minilm": lambda: encoder(MINILM),
    "bert": lambda: encoder(BERT, batch=1),
    "vit": vit,
    "distilgpt2": lambda: decoder(DISTILGPT2),
    "smollm2": lambda: decoder(SMOLLM2),
    "whisper": whisper_encoder,
    "lstm": lstm,
}
