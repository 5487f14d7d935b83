import json
import math
import os
import subprocess
import sys
from datetime import timedelta
from pathlib import Path

import torch
from torch import distributed, nn

from fitdoctor.torch import watch

# Alone, the first rank would stop after 4 validations and the second never.
DISAGREEING = [[1, 0.5, 0.6, 0.7, 0.8, 0.9, 1, 1], [1, 0.9, 0.5, 0.3, 0.29, 0.28, 0.27, 0.26]]
ONE_NAN = [[1, 0.9, 0.8, 0.7, 0.6, 0.5], [1, 0.9] + [math.nan] * 4]


def one_rank(rank, folder):
    store = distributed.FileStore(str(folder / "store"), 2)
    wait = timedelta(seconds=60)
    distributed.init_process_group("gloo", store=store, rank=rank, world_size=2, timeout=wait)
    results = []
    for number, losses in enumerate([DISAGREEING, ONE_NAN]):
        model = nn.parallel.DistributedDataParallel(nn.Sequential(nn.Linear(4, 1)))
        optimizer = torch.optim.SGD(model.parameters(), 0.1)
        with watch(model, optimizer, patience=2, out=folder / str(number)) as watcher:
            for val_loss in losses[rank]:
                optimizer.zero_grad()
                (loss := model(torch.full((8, 4), rank / 2)).square().mean()).backward()
                optimizer.step()
                watcher.log(train_loss=loss, val_loss=val_loss)
                if watcher.should_stop:
                    break
        evidence = watcher.report().evidence
        weights = model.module[0].weight.tolist()
        results.append([evidence.history.steps[-1], evidence.flow.layers, weights])
    (folder / f"{rank}.json").write_text(json.dumps(results))
    distributed.destroy_process_group()


def test_ranks_stop_together_and_write_one_report(tmp_path):

    loopback = {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    ranks = [
        subprocess.Popen([sys.executable, __file__, str(rank), tmp_path], env=os.environ | loopback)
        for rank in range(2)
    ]
    assert [rank.wait(120) for rank in ranks] == [0, 0]
    first, second = (json.loads((tmp_path / f"{rank}.json").read_text()) for rank in range(2))
    assert first == second
    assert [result[:2] for result in first] == [[6, ["0"]], [4, ["0"]]]
    assert len(list(tmp_path.rglob("report.json"))) == 2  # one for each run


if __name__ == "__main__":
    one_rank(int(sys.argv[1]), Path(sys.argv[2]))
