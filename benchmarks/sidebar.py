"""The sidebar's frames in Chromium, while it is scrolled over 200 nodes and 5,000 sessions."""

import json
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from statistics import median, quantiles
from typing import Any

from playwright.sync_api import expect

from tests.support import crowd
from tests.support.browser import Lab, chromium
from tests.support.site import Site

_SECONDS = 10
_RUNNING = 3200
"""In the replay: half a GPU each, which fills the cluster."""
_TARGET_MS = 50
"""For the 95th percentile. A longer frame is what browsers call a long one."""

_KEEP_THE_SOCKET = """window.WebSocket = class extends WebSocket {
    constructor(url, ...rest) {
        super(url, ...rest);
        if (url.includes('/aliquot/api/v1/events')) window.events = this;
    }
}"""
_SCROLL = """() => {
    const sidebar = document.getElementById('aliquot-sidebar');
    window.times = [];
    const step = time => {
        times.push(time);
        sidebar.scrollTop = (times.length * 8) % (sidebar.scrollHeight - sidebar.clientHeight);
        window.nextFrame = requestAnimationFrame(step);
    };
    window.nextFrame = requestAnimationFrame(step);
}"""
_STOP_SCROLLING = "cancelAnimationFrame(nextFrame), times.slice(1).map((t, n) => t - times[n])"
_REPLAY = """async ([seconds, perSecond]) => {
    const began = performance.now();
    for (let sent = 0; sent < seconds * perSecond; await new Promise(go => setTimeout(go, 10))) {
        while (sent < ((performance.now() - began) / 1000) * perSecond) {
            deliver({ data: stream[sent++ % stream.length] });
        }
    }
}"""


class _Lab(Lab):
    def enter(self, server: Any) -> None:
        self.page.add_init_script(_KEEP_THE_SOCKET)
        super().enter(server)


def _measure(lab: Lab, title: str, work: Callable[[], object]) -> float:
    tools = lab.page.context.new_cdp_session(lab.page)
    tools.send("Performance.enable", {"timeDomain": "threadTicks"})
    lab.page.evaluate(_SCROLL)
    work()
    frames = lab.page.evaluate(_STOP_SCROLLING)
    metrics = {
        each["name"]: each["value"] for each in tools.send("Performance.getMetrics")["metrics"]
    }
    tools.detach()
    slow, seconds = quantiles(frames, n=20)[-1], sum(frames) / 1000
    busy = metrics["TaskDuration"] / seconds
    print(
        f"{title}: over {seconds:.0f} s, frames of {median(frames):.0f} ms, 95th percentile "
        f"{slow:.0f}, longest {max(frames):.0f}; the page's thread {busy:.0%} "
        f"busy; {lab.sidebar.locator('*').count()} elements"
    )
    return float(slow)


def _full_cluster(site: Site) -> tuple[str, list[str]]:
    """No machine here can run thousands of members, so this multiplies one real member's events.

    Returns a snapshot, and two seconds of the stream: every node's measurements, and 200 changes.
    """
    nodes, sessions = site.api("GET", "nodes"), site.api("GET", "sessions")
    real = next(each for each in sessions if each["state"] == "running")
    (usage,) = site.api("GET", f"sessions/{real['id']}/usage")
    stream = []
    for place, node in enumerate(nodes):
        here = sessions[place : _RUNNING : len(nodes)]
        for number, session in enumerate(here):
            member = real["members"][0] | {"node": node["name"]}
            session |= {"state": "running", "reason": None, "message": None, "members": [member]}
            holder = {key: session[key] for key in ("name", "owner")} | {"share": 0.5}
            gpu = node["gpus"][number // 2]
            gpu["holders"] = gpu["holders"][: number % 2]
            gpu["holders"].append(holder | {"session_id": session["id"], "memory": 40 << 30})
            gpu["free"] = 0
        members = [usage | {"session_id": session["id"]} for session in here]
        measured = {
            "node": node["name"],
            "time": real["started_at"],
            "gpus": [],
            "members": members,
        }
        stream += [
            {"type": "telemetry", "telemetry": measured},
            {"type": "session", "change": None, "session": here[0]},
            {"type": "node", "node": node},
        ]
    snapshot = {"type": "snapshot", "sessions": sessions, "nodes": nodes}
    return json.dumps(snapshot), [json.dumps(event) for event in stream]


def _run(site: Site, lab: Lab) -> list[float]:
    def submit() -> None:
        sweeps.extend(crowd.submit_sweeps(site))
        expect(lab.sidebar).to_contain_text("of 4980 waiting")

    sweeps: list[str] = []
    expect(lab.verdict).to_contain_text("Starts now.")
    slow = [_measure(lab, "5,000 sessions arrive", submit)]
    slow.append(_measure(lab, "At rest", lambda: lab.page.wait_for_timeout(_SECONDS * 1000)))

    snapshot, stream = _full_cluster(site)
    take_over = """([snapshot, stream]) => {
        Object.assign(window, { deliver: events.onmessage, stream });
        events.onmessage = null;
        deliver({ data: snapshot });
    }"""
    lab.page.evaluate(take_over, [snapshot, stream])
    expect(lab.sidebar).to_contain_text("0 of 1600 GPUs free")
    pace = [_SECONDS, len(stream) // 2]
    title = f"Replay of {_RUNNING:,} running, {pace[1]} events a second"
    return [*slow, _measure(lab, title, lambda: lab.page.evaluate(_REPLAY, pace))]


def main() -> int:
    with tempfile.TemporaryDirectory() as folder, chromium() as browser:
        site = crowd.with_many_nodes(Site(Path(folder)))
        try:
            slow = _run(site, _Lab(browser, site.lab()))
        finally:
            site.close()
    return int(max(slow) > _TARGET_MS + 1)


if __name__ == "__main__":
    sys.exit(main())
