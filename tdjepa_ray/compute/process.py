"""Setting up a process that does nothing but run networks."""

import ctypes
import gc
import platform
from collections.abc import Iterator
from contextlib import contextmanager

import torch

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # from glibc's malloc.h


def dedicate_process(threads: int, learns: bool = False) -> None:
    """These settings are global, so only our own actors use them.

    Only one that `learns` may round products in another way than the user's process, where policies must act alike.
    """
    torch.set_num_threads(threads)
    torch.set_flush_denormal(True)  # Adam's moments decay into that range, where arithmetic is very slow
    torch.backends.cuda.matmul.allow_tf32 = True
    if learns and _prefers_onednn():
        torch.set_float32_matmul_precision("medium")  # on a GPU, this means TF32 again
    if platform.libc_ver()[0] == "glibc":
        # Otherwise each update returns its large tensors to the system, and faults them in again page by page.
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, 32 * 2**20)
        mallopt(_M_TRIM_THRESHOLD, 2**30)


def release_memory() -> None:
    """Give back what the last run held, so that the next one sees it as free."""
    gc.collect()
    if torch.cuda.is_initialized():
        torch.cuda.empty_cache()
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


@contextmanager
def one_thread(learns: bool = False) -> Iterator[None]:
    """For a while, compute in the user's own process as a dedicated one with one thread does."""
    matmuls = torch.backends.mkldnn.matmul  # type: ignore[attr-defined]
    threads, precision = torch.get_num_threads(), matmuls.fp32_precision
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    if learns and _prefers_onednn():
        matmuls.fp32_precision = "bf16"
    try:
        yield
    finally:
        torch.set_num_threads(threads)
        torch.set_flush_denormal(False)
        matmuls.fp32_precision = precision


def _prefers_onednn() -> bool:
    """On AMD's cores, torch's MKL leaves AVX-512 unused. Allowing bf16 makes torch send float32 products to oneDNN.

    oneDNN takes up that offer only with AMX (`bf32_dt` in its source). Without, they stay exact float32.
    """
    cpu = torch.cpu.get_capabilities()
    return bool(cpu.get("avx512_bf16") and not cpu.get("amx_tile"))
