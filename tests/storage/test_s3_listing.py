from functools import partial

import pytest

from aliquot.storage.s3_listing import pages_below

LARGE_FOLDERS = ["a/", "a/x", *(f"a/b{n % 3}/c/{n}" for n in range(60)), "a/b0-next", "z"]
SMALL_FOLDERS = [f"{n:02}/file" for n in range(60)]
LARGE_THEN_SMALL = [*(f"0/{n}" for n in range(15)), *SMALL_FOLDERS]


@pytest.mark.full
@pytest.mark.parametrize(
    ("keys", "most_requests", "prefixes"),
    [(LARGE_FOLDERS, 16, 8), (SMALL_FOLDERS, 7, 1), (LARGE_THEN_SMALL, 9, 1)],
)
def test_each_key_comes_once_and_only_large_folders_are_listed_apart(
    minio, keys, most_requests, prefixes
):
    top, asked = minio.new_url().rpartition("/")[2] + "/", []
    call = partial(minio.fs.call_s3, Bucket="bucket")
    for key in keys:
        call("put_object", Key=top + key, Body=b"")

    def ask(**request):
        asked.append(request["Prefix"])
        return call("list_objects_v2", MaxKeys=10, **request)

    found = [item["Key"] for page in pages_below(top, ask) for item in page.get("Contents", ())]
    assert sorted(found) == sorted(top + key for key in keys)
    assert len(asked) <= most_requests
    assert len(set(asked)) == prefixes
