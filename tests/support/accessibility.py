"""Scanning a part of a page with axe-core."""

from pathlib import Path

_AXE = Path(__file__).parents[2] / "jlab_ext/node_modules/axe-core/axe.min.js"
_SCAN = "selector => axe.run(selector, { resultTypes: ['violations'] }).then(r => r.violations)"


def serious_violations(page, selector):
    """A line for each element under `selector` that breaks a serious or critical rule."""
    assert page.locator(selector).first.is_visible(), f"{selector} is not there to be scanned."
    if not page.evaluate("window.axe !== undefined"):
        page.add_script_tag(path=_AXE)
    return [
        f"{rule['id']}: {node['html'][:200]}: {node['failureSummary']}"
        for rule in page.evaluate(_SCAN, selector)
        for node in rule["nodes"]
        if node["impact"] in ("serious", "critical")
    ]
