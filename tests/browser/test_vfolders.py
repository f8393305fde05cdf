import json
import os
import re

import pytest
from playwright.sync_api import expect

from tests.support.waiting import eventually
from tests.testbeds.stores import Throttle

SCRIPT = "<script>window.opener.owned = top.owned = true</script><b>shown</b>"


def item(browser, name):
    return browser.locator(".jp-DirListing-itemText").get_by_text(name, exact=True)


def test_an_uploaded_file_is_mounted_and_read_in_a_cell(site, open_lab, tmp_path):
    lab = open_lab(site.with_one_gpu().lab(base_url="user/me/"))
    page, browser, fs = lab.page, lab.page.locator("#aliquot-vfolders"), site.files()
    lab.sidebar.get_by_role("button", name="New vfolder…").click()
    lab.fill("Name", "data")
    lab.fill("Quota", "10MiB")
    lab.answer("Create")
    lab.sidebar.get_by_role("button", name="Browse data").click()
    expect(browser.locator(".jp-BreadCrumbs")).to_contain_text("+data")

    weights, odd = os.urandom(3_000_000), "labels [1] 100%.txt"
    (tmp_path / "weights.bin").write_bytes(weights)
    (tmp_path / odd).write_text("cat, dög\n")
    with page.expect_file_chooser() as chooser:
        browser.get_by_title("Upload Files").last.click()
    chooser.value.set_files([tmp_path / "weights.bin", tmp_path / odd])
    item(browser, "weights.bin").click(button="right")
    with page.expect_download() as download:
        page.get_by_role("menuitem", name="Download", exact=True).click()
    assert download.value.path().read_bytes() == weights

    item(browser, odd).dblclick()
    page.locator(".jp-FileEditor .cm-content").click()
    page.keyboard.press("Control+End")
    page.keyboard.insert_text("owl")
    page.keyboard.press("Control+s")
    eventually(lambda: fs.cat_file(f"data/{odd}").decode() == "cat, dög\nowl")
    lab.screenshot("vfolder-browser")

    lab.command("aliquot:show-sidebar")
    lab.sidebar.get_by_label("Mounts").select_option(label="data")
    lab.launch()
    code = f"import os\nprint(open(os.environ['ALIQUOT_VFOLDERS'] + '/data/{odd}').read())"
    expect(lab.run(code)).to_have_text("cat, dög\nowl")
    expect(lab.sidebar.get_by_role("list", name="Vfolders")).to_contain_text("of 10 MiB, 2 files")
    lab.screenshot("vfolders")
    lab.command("launcher:create")
    with lab.new_notebook():
        page.locator(".jp-LauncherCard[data-category=Notebook]:visible").first.click()
    assert (site.work / "Untitled1.ipynb").exists()  # Not in the hidden browser's folder.
    lab.sidebar.get_by_role("button", name="Move to trash data").click()
    lab.answer("Move to Trash")
    expect(lab.dialog).to_contain_text("is mounted by")


@pytest.mark.full
def test_a_warm_up_shows_its_progress_and_can_be_pinned_and_evicted(site, open_lab, minio, request):
    line, url = Throttle(minio).__enter__(), minio.new_url()
    request.addfinalizer(line.__exit__)
    minio.fs.pipe(f"{url}/shard", bytes(96 << 20))
    lab, client = open_lab(site.with_one_gpu().lab()), site.client()
    client.vfolders.create("images", source=url, options=line.options)
    rows = lab.sidebar.get_by_role("list", name="Cached data")
    for section in ("New notebook", "Cache"):
        lab.sidebar.get_by_role("heading", name=section).click()
    expect(lab.sidebar.get_by_role("list", name="Vfolders")).to_contain_text("images")
    line.allow(80 << 20)
    lab.sidebar.get_by_role("button", name="Warm a vfolder…").click()
    lab.answer("Warm")
    expect(rows).to_contain_text(re.compile(r"Warming · [1-9]\d* MiB of 96 MiB · disk"))
    assert 0 < int(rows.get_by_role("progressbar").get_attribute("value")) < 96 << 20
    lab.screenshot("cache")
    line.allow(None)
    lab.sidebar.get_by_role("button", name="Pin images on box").click()
    expect(rows).to_contain_text("Warm · 96 MiB · disk · pinned")
    client.submit(["true"], mounts=["images"]).wait()
    expect(lab.sidebar.get_by_label("Cache figures")).to_contain_text("100% hits · 96 MiB from")
    for action in ("Unpin", "Evict"):
        lab.sidebar.get_by_role("button", name=f"{action} images on box").click()
    expect(rows.get_by_role("listitem")).to_have_count(0)


def test_a_notebook_is_edited_in_place_and_nothing_in_a_vfolder_runs_as_a_page(site, open_lab):
    server = site.with_one_gpu().lab()
    name, fs = site.client().vfolders.create("shared").full_name, site.files()
    output = {"output_type": "display_data", "metadata": {}, "data": {"text/html": SCRIPT}}
    cell = {"cell_type": "code", "source": "", "execution_count": 1, "outputs": [output]}
    notebook = {"cells": [cell | {"metadata": {"trusted": True}}], "metadata": {}}
    notebook["metadata"]["kernelspec"] = {"name": "python3", "display_name": "Python"}
    fs.write_text(f"{name}/a.ipynb", json.dumps(notebook | {"nbformat": 4, "nbformat_minor": 4}))
    fs.write_text(f"{name}/page.html", SCRIPT)

    lab = open_lab(server)
    with lab.new_notebook():
        lab.command("docmanager:open", path=f"vfolder:{name}/a.ipynb")
    expect(lab.notebook.locator(".jp-OutputArea")).to_have_text("shown")
    assert lab.notebook.locator(".jp-OutputArea script").count() == 0
    expect(lab.run("6 * 7")).to_contain_text("42")
    lab.page.keyboard.press("Control+s")
    eventually(lambda: b"6 * 7" in fs.cat_file(f"{name}/a.ipynb"))

    url = f"{server.url}aliquot/api/v1/vfolders/{name}/content?path=page.html"
    with lab.page.expect_download() as download:
        lab.page.evaluate("url => { location.href = url }", url)
    assert (download.value.suggested_filename, lab.page.evaluate("window.owned")) == (
        "page.html",
        None,
    )
