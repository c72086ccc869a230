"""vLLM's CPU platform without its need for CPU kernels and triton-cpu, which the PyPI wheel lacks."""

from __future__ import annotations

from typing import TYPE_CHECKING

from vllm.platforms.cpu import CpuPlatform

if TYPE_CHECKING:  # vllm.config imports this module
    from vllm.config import VllmConfig


class SleepPlatform(CpuPlatform):
    @classmethod
    def check_and_update_config(cls, vllm_config: VllmConfig) -> None:
        vllm_config.parallel_config.worker_cls = "sleep_worker.SleepWorker"
        vllm_config.scheduler_config.async_scheduling = False
        vllm_config.compilation_config.cudagraph_capture_sizes = []

    @classmethod
    def import_kernels(cls) -> None:
        pass

    @classmethod
    def update_block_size_for_backend(cls, vllm_config: VllmConfig) -> None:
        pass
