"""Headless Chromium on a local file, inside a lab host that has nothing but loopback."""

import html
import json
import re

from tests.support.needs import need_program

_QUIET = (
    "--headless",
    "--no-sandbox",
    "--disable-gpu",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-first-run",
    "--hide-scrollbars",
)

# The pages allow no script, so a frame around them does the measuring.
_MEASURE = """<body><script>
const pages = PAGES, results = {};
function measure(frame) {
  const page = frame.contentDocument, all = selector => [...page.querySelectorAll(selector)];
  const boxes = all("svg.map .label text:first-of-type").map(label => label.getBoundingClientRect());
  const inside = (a, b) =>
    a.left >= b.left - 1 && a.right <= b.right + 1 && a.top >= b.top - 1 && a.bottom <= b.bottom + 1;
  return {
    text: page.body.innerText,
    tags: [...new Set(all("*").map(element => element.localName))],
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
    loaded: frame.contentWindow.performance.getEntriesByType("resource").length,
    cells: all(".cell title").map(title => title.textContent),
    blamed: all(".label.blamed text:first-of-type, .tiles .blamed span").map(item => item.textContent),
    tiles: all(".tiles li").length,
    lines: all(".chart polyline").map(line => line.points.length),
    expected: all(".chart .goal").map(goal => goal.textContent),
    smallestLabel: Math.min(99, ...boxes.map(box => box.height)),
    overlaps: boxes.filter(a => boxes.some(b => a !== b && Math.abs(a.top - b.top) < 10)).length,
    clipped: all("svg text")
      .filter(t => !inside(t.getBoundingClientRect(), t.ownerSVGElement.getBoundingClientRect())).length,
  };
}
for (const [name, [source, width]] of Object.entries(pages)) {
  const frame = Object.assign(document.createElement("iframe"), {width, height: 800, srcdoc: source});
  frame.onload = () => { results[name] = measure(frame); document.title = JSON.stringify(results); };
  document.body.append(frame);
}
</script>"""


def chromium(lab, *args):
    host = lab.hosts.get("browser") or lab.add_host("browser")
    done = host.run(need_program("chromium"), *_QUIET, f"--user-data-dir={lab.folder}/profile", *args)
    assert done.returncode == 0, done.stderr
    return done.stdout


def inspect(lab, pages):
    """What each page looks like once laid out. `pages` has each one's source and window width, by name."""
    path = lab.folder / "frames.html"
    path.write_text(_MEASURE.replace("PAGES", json.dumps(pages).replace("<", "\\u003c")))
    dom = chromium(lab, "--dump-dom", path.as_uri())
    return json.loads(html.unescape(re.search("<title>(.*?)</title>", dom, re.DOTALL)[1]))


def screenshot(lab, page, target, height, *args):
    path = lab.folder / "page.html"
    path.write_text(page)
    chromium(lab, f"--window-size=1080,{height}", f"--screenshot={target}", *args, path.as_uri())
