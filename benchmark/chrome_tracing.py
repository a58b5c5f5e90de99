"""Imports a trace with the viewer of chrome://tracing, and prints the slices that it finds.

    chrome_tracing.py CHROMIUM VIEWER_HTML POLYFILL TRACE

Debian's Chromium is built without that page, so this runs a copy of the viewer in it.
"""

import json
import sys
from pathlib import Path

from playwright.sync_api import sync_playwright

IMPORT = """text => {
    const model = new tr.Model();
    new tr.importer.Import(model).importTraces([text]);
    if (model.importWarnings.length) throw new Error(JSON.stringify(model.importWarnings));
    return model.getAllThreads().flatMap(
        thread => thread.sliceGroup.slices.map(slice => [slice.title, slice.duration * 1000]));
}"""

chromium, viewer, polyfill, trace = map(Path, sys.argv[1:])
with sync_playwright() as playwright:
    page = playwright.chromium.launch(executable_path=chromium).new_page(offline=True)
    page.set_content(f"<!DOCTYPE html><script>{polyfill.read_text()}</script>{viewer.read_text()}")
    print(json.dumps(page.evaluate(IMPORT, trace.read_text())))
