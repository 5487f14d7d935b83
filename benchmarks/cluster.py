"""One study on a local Dask cluster of one worker, and of two, each with one thread."""

import time

from distributed import LocalCluster
from large import numbers

import fitdoctor


def main():
    table, seconds, models = numbers(500_000, 1), {}, set()
    for workers in (1, 2):
        options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "threads_per_worker": 1}
        with LocalCluster(n_workers=workers, **options) as cluster:
            began = time.perf_counter()
            models.add(fitdoctor.fit(table, "y", executor=cluster).evidence.model_id)
            seconds[workers] = time.perf_counter() - began
    print(f"one worker {seconds[1]:.1f} s, two {seconds[2]:.1f} s: {seconds[1] / seconds[2]:.2f}x")
    print("the same model:", len(models) == 1)


if __name__ == "__main__":
    main()
