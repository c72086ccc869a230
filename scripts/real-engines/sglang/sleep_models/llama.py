"""A model for SGLang 1.0 that sleeps, so that all the rest of SGLang runs without a GPU.

A step takes  SLEEP_STEP_MS + SLEEP_PREFILL_MS * prompt tokens + SLEEP_DECODE_MS * decoding requests.
"""

import os
import time

import torch
from sglang.srt.layers.logits_processor import LogitsProcessorOutput
from sglang.srt.model_executor.forward_batch_info import ForwardBatch
from transformers import AutoTokenizer, PretrainedConfig

STEP_MS = float(os.getenv("SLEEP_STEP_MS", "20"))
PREFILL_MS = float(os.getenv("SLEEP_PREFILL_MS", "0.2"))
DECODE_MS = float(os.getenv("SLEEP_DECODE_MS", "0.5"))
WORDS = " the quick brown fox went over the old stone bridge and then came home again."


class LlamaForCausalLM(torch.nn.Module):
    def __init__(self, config: PretrainedConfig, **_: object) -> None:
        super().__init__()
        self.config = config
        self.words = torch.tensor(AutoTokenizer.from_pretrained(config.name_or_path).encode(WORDS))

    def load_weights(self, weights: object) -> None:
        pass

    def forward(
        self, input_ids: torch.Tensor, positions: torch.Tensor, forward_batch: ForwardBatch, **_: object
    ) -> LogitsProcessorOutput:
        start = time.monotonic()
        size = forward_batch.batch_size
        work_ms = DECODE_MS * size if forward_batch.forward_mode.is_decode() else PREFILL_MS * len(input_ids)
        logits = torch.zeros(size, self.config.vocab_size)
        logits[torch.arange(size), self.words[forward_batch.seq_lens % len(self.words)]] = 50
        time.sleep(max(0, start + (STEP_MS + work_ms) / 1e3 - time.monotonic()))
        return LogitsProcessorOutput(next_token_logits=logits)


EntryClass = LlamaForCausalLM
