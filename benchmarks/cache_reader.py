"""What `benchmarks.cache` runs inside sessions. It prints the seconds that each part took."""

import json
import os
import sys
import time
from functools import partial

PIECE = 4 << 20


def opener(place):
    """By a path below the dataset. s3fs is made where it is used, since it cannot be forked."""
    if not place.startswith("s3://"):
        folder = os.path.expandvars(place)
        return lambda name: open(f"{folder}/{name}", "rb", buffering=0)
    import s3fs

    fs = s3fs.S3FileSystem(**json.loads(os.environ["STORE"]))
    return lambda name: fs.open(f"{place}/{name}")


def small_name(number):
    return f"small/{number // 1000:03}/{number:06}"


def timed(work):
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def read(open_file, names):
    buffer = bytearray(PIECE)
    for name in names:
        with open_file(name) as file:
            while file.readinto(buffer):
                pass


def reads(count, rounds, *places):
    """The places take turns. For each, the best time for the small files and for the large one."""
    names, best = list(map(small_name, range(int(count)))), {}
    for place in places * int(rounds):
        times = [timed(partial(read, opener(place), each)) for each in (names, ["large"])]
        best[place] = list(map(min, times, best.get(place, times)))
    return list(best.values())


def epoch(count, place):
    import torch

    class Files(torch.utils.data.Dataset):
        open_file = None

        def __len__(self):
            return int(count)

        def __getitem__(self, number):
            self.open_file = self.open_file or opener(place)
            with self.open_file(small_name(number)) as file:
                return torch.frombuffer(bytearray(file.read()), dtype=torch.uint8)

    loader = torch.utils.data.DataLoader(Files(), batch_size=256, shuffle=True, num_workers=2)
    return timed(lambda: [len(batch) for batch in loader])


if __name__ == "__main__":
    print(json.dumps({"reads": reads, "epoch": epoch}[sys.argv[1]](*sys.argv[2:])))
