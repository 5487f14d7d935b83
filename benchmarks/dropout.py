"""`fitdoctor.torch.Dropout` against `nn.Dropout` on CPU: forward plus backward, p = 0.3.

The two take turns, and each figure is a median. PyTorch uses its default number of threads.

python benchmarks/dropout.py
"""

import statistics
import time

import torch
from torch import nn

from fitdoctor.torch import Dropout

SIZES = (16, 256, 4095, 4096, 2**14, 2**16, 2**18, 2**20, 2**23)


def microseconds(size, dtype):
    x = torch.randn(size, dtype=dtype, requires_grad=True)
    slope = torch.randn_like(x)
    times = {Dropout(0.3): [], nn.Dropout(0.3): []}
    for _ in range(min(2000, max(9, 2**25 // size))):
        for layer, record in times.items():
            began = time.perf_counter()
            layer(x).backward(slope)
            record.append(time.perf_counter() - began)
            x.grad = None
    return [statistics.median(record) * 1e6 for record in times.values()]


if __name__ == "__main__":
    print(f"{torch.get_num_threads()} threads\n")
    print("| Elements | Dropout, µs | nn.Dropout, µs | Speed-up | In bfloat16 |")
    print("|---|---|---|---|---|")
    for size in SIZES:
        ours, theirs = microseconds(size, torch.float32)
        ours_half, theirs_half = microseconds(size, torch.bfloat16)
        print(
            f"| {size:,} | {ours:,.1f} | {theirs:,.1f} | {theirs / ours:.2f}× "
            f"| {theirs_half / ours_half:.2f}× |",
            flush=True,
        )
