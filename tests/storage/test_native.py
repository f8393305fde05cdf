import os

from aliquot.storage.native import batches


def test_a_folder_that_is_removed_while_open_is_empty_as_it_is_to_python(tmp_path):
    (folder := tmp_path / "gone").mkdir()
    opened = os.open(folder, os.O_RDONLY)
    folder.rmdir()
    try:
        assert list(batches.load().names(opened)) == os.listdir(opened) == []
    finally:
        os.close(opened)
