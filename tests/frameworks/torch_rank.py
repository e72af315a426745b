"""One of two PyTorch ranks, each with two workers. It reports the ids that it was given."""

import json
import sys
from itertools import islice
from pathlib import Path

import torch
from torch import distributed
from torchdata.stateful_dataloader import StatefulDataLoader

from tfrecord_kit import Host, TfrecordKitError, open_dataset
from tfrecord_kit.frameworks import to_torch


def loader(batches, start_method="fork"):
    return StatefulDataLoader(
        batches, batch_size=None, num_workers=2, multiprocessing_context=start_method
    )


def ids_in(batches):
    return [[id.decode() for id in batch[-1]] for batch in batches]


def main(number, report, folder, meeting_file):
    data, options = open_dataset(folder), {"batch_size": 8, "with_ids": True}
    made_early = [to_torch(data.train_arrays(**options)) for _ in range(2)]
    distributed.init_process_group("gloo", f"file://{meeting_file}", rank=int(number), world_size=2)

    interrupted, resumed = (loader(to_torch(data.train_arrays(**options))) for _ in range(2))
    begun = ids_in(islice(interrupted, 3))
    resumed.load_state_dict(interrupted.state_dict())
    validation = loader(to_torch(data.eval_arrays(**options)))
    scored = torch.zeros(())
    for _, _, weights, _ in validation:
        distributed.all_reduce(in_batch := weights.sum())  # Uneven ranks would stall here.
        scored += in_batch
    whole = to_torch(data.eval_arrays(host=Host(index=0, count=1), **options))
    replica = to_torch(data.train_arrays(host=Host(index=0, count=1), **options))
    if number == "0":
        next(iter(replica))
    results = {
        "fork": ids_in(islice(loader(made_early[0]), 6)),
        "spawn": ids_in(islice(loader(made_early[1], "spawn"), 6)),
        "spawned again": ids_in(islice(loader(made_early[1]), 2)),
        "replica": ids_in(islice(replica, 3)),
        "resumed": begun + ids_in(islice(resumed, 3)),
        "validation": ids_in(validation),
        "length": len(validation),
        "scored": scored.item(),
        "host given": ids_in(loader(whole)),
    }
    try:
        for _ in range(2):
            next(iter(loader(replica)))
    except TfrecordKitError as error:
        results["replica's workers"] = str(error)
    Path(report).write_text(json.dumps(results))
    distributed.destroy_process_group()


if __name__ == "__main__":
    main(*sys.argv[1:])
