"""The model of the DAG `digits`. As a program, it trains on every member of a session."""

import json
import os
import sys
from pathlib import Path

import numpy
import torch
import torch.distributed as distributed

VFOLDERS = Path(os.environ["ALIQUOT_VFOLDERS"])
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def network():
    layers = torch.nn.Linear(64, 64), torch.nn.ReLU(), torch.nn.Linear(64, 10)
    return torch.nn.Sequential(*layers).to(DEVICE)


def load(part):
    data = numpy.load(VFOLDERS / f"digits-data/{part}.npz")
    return [torch.as_tensor(data[name], device=DEVICE) for name in ("images", "labels")]


def accuracy(model, part):
    images, labels = load(part)
    return (model(images).argmax(1) == labels).float().mean().item()


def fit(rate, epochs, rank=0, ranks=1):
    torch.manual_seed(0)
    model = network()
    trained = torch.nn.parallel.DistributedDataParallel(model) if ranks > 1 else model
    optimiser = torch.optim.SGD(model.parameters(), lr=rate)
    images, labels = (each[rank::ranks] for each in load("train"))
    for epoch in range(1, epochs + 1):
        for batch in torch.randperm(len(labels)).split(30):
            optimiser.zero_grad()
            loss = torch.nn.functional.cross_entropy(trained(images[batch]), labels[batch])
            loss.backward()
            optimiser.step()
        print(f"Epoch {epoch}: loss {loss.item():.3f}")
    return model


if __name__ == "__main__":
    distributed.init_process_group("nccl" if DEVICE == "cuda" else "gloo")
    rate, rank, ranks = float(sys.argv[1]), distributed.get_rank(), distributed.get_world_size()
    model = fit(rate, 20, rank, ranks)
    if rank == 0:
        torch.save(model.state_dict(), VFOLDERS / "digits-models/model.pt")
        Path(os.environ["ALIQUOT_RESULT"]).write_text(json.dumps({"rate": rate, "ranks": ranks}))
    distributed.destroy_process_group()
