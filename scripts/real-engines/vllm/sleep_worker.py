"""A vLLM 0.35 worker that sleeps in place of a model, so that all the rest of vLLM runs without a GPU.

A step takes  SLEEP_STEP_MS + SLEEP_PREFILL_MS * prompt tokens + SLEEP_DECODE_MS * decoding requests.
Replies are endless words, except that "Weather in" in the prompt gets a Hermes tool call, and
"Think first" gets a <think> block. With speculation, SLEEP_ACCEPT drafts of each step are accepted.
"""

import os
import time
from dataclasses import dataclass

import torch
from transformers import AutoTokenizer
from vllm.v1.core.sched.output import SchedulerOutput
from vllm.v1.core.single_type_kv_cache_manager import FullAttentionManager
from vllm.v1.kv_cache_interface import AttentionSpec
from vllm.v1.outputs import DraftTokenIds, ModelRunnerOutput
from vllm.v1.worker.worker_base import CompilationTimes, WorkerBase

STEP_MS = float(os.getenv("SLEEP_STEP_MS", "20"))
PREFILL_MS = float(os.getenv("SLEEP_PREFILL_MS", "0.2"))
DECODE_MS = float(os.getenv("SLEEP_DECODE_MS", "0.5"))
ACCEPT = int(os.getenv("SLEEP_ACCEPT", "2"))
WORDS = " the quick brown fox went over the old stone bridge and then came home again."
TOOL_CALL = '<tool_call>\n{"name": "weather", "arguments": {"city": "Paris"}}\n</tool_call>'
THOUGHT = "<think>Let me see what is asked here, and then give the answer.</think>"


@dataclass
class Sequence:
    opening: list[int]
    known: int = 0
    computed: int = 0
    output: int = 0


class SleepWorker(WorkerBase):
    def load_model(self, **_: object) -> None:
        self.tokenizer = AutoTokenizer.from_pretrained(self.model_config.tokenizer)
        self.words = self.encode(WORDS)
        self.sequences: dict[str, Sequence] = {}
        self.sampled: list[str] = []

    def encode(self, text: str) -> list[int]:
        return list(self.tokenizer.encode(text, add_special_tokens=False))

    def opening(self, prompt_ids: list[int]) -> list[int]:
        tail = self.tokenizer.decode(prompt_ids[-24:])
        if "Weather in" in tail:
            return self.encode(TOOL_CALL) + [self.tokenizer.eos_token_id]
        return self.encode(THOUGHT) if "Think first" in tail else []

    def next_token(self, sequence: Sequence) -> int:
        at = sequence.output
        sequence.output += 1
        sequence.known += 1
        return sequence.opening[at] if at < len(sequence.opening) else self.words[at % len(self.words)]

    def execute_model(self, step: SchedulerOutput) -> ModelRunnerOutput:
        start = time.monotonic()
        for request_id in step.finished_req_ids:
            self.sequences.pop(request_id, None)
        for new in step.scheduled_new_reqs:
            if new.req_id not in self.sequences:
                self.sequences[new.req_id] = Sequence(self.opening(new.prompt_token_ids or new.prefill_token_ids))
            sequence = self.sequences[new.req_id]
            sequence.known, sequence.computed = len(new.prefill_token_ids), new.num_computed_tokens
        running = step.scheduled_cached_reqs
        for request_id, computed in zip(running.req_ids, running.num_computed_tokens, strict=True):
            self.sequences[request_id].computed = computed

        cost_ms, tokens = STEP_MS if step.num_scheduled_tokens else 0, {}
        for request_id, count in step.num_scheduled_tokens.items():
            sequence = self.sequences[request_id]
            drafts = len(step.scheduled_spec_decode_tokens.get(request_id, ()))
            cost_ms += DECODE_MS if sequence.output and count - drafts == 1 else PREFILL_MS * count
            emits = 1 + min(drafts, ACCEPT) if sequence.computed + count >= sequence.known else 0
            tokens[request_id] = [self.next_token(sequence) for _ in range(emits)]
        time.sleep(max(0, start + cost_ms / 1e3 - time.monotonic()))

        self.sampled = [request_id for request_id, ids in tokens.items() if ids]
        return ModelRunnerOutput(req_ids=list(tokens), sampled_token_ids=list(tokens.values()))

    def take_draft_token_ids(self) -> DraftTokenIds:
        drafts = [self.words[0]] * self.speculative_config.num_speculative_tokens
        return DraftTokenIds(self.sampled, [list(drafts) for _ in self.sampled])

    def get_kv_cache_layer_configs(self) -> dict[str, object]:
        spec = AttentionSpec(block_size=self.cache_config.block_size, num_kv_heads=1, head_size=64, dtype=torch.float16)
        return {"layer.0": FullAttentionManager.layer_config(spec)}

    def get_supported_kv_cache_layouts(self) -> list[str]:
        return ["LBHNC"]

    def determine_available_memory(self) -> int:
        """Nothing is allocated: this only gives the scheduler room for 262,144 tokens."""
        return 256 * 262_144

    def get_supported_tasks(self) -> tuple[str, ...]:
        return ("generate",)

    def compile_or_warm_up_model(self) -> CompilationTimes:
        return CompilationTimes(0.0, 0.0)

    def nothing(self, *_: object, **__: object) -> None:
        return None

    init_device = initialize_from_config = update_max_model_len = reset_encoder_cache = nothing
    probe_forward = get_kv_connector_handshake_metadata = nothing
