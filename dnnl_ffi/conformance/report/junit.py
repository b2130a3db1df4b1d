"""Results as JUnit XML, for CI systems."""

from __future__ import annotations

from xml.etree import ElementTree

from dnnl_ffi.conformance.report import text
from dnnl_ffi.conformance.report.results import Results
from dnnl_ffi.conformance.report.summary import has_failed, victim


def report(results: Results, strict: bool = False) -> str:
    """A known defect counts as skipped, unless `strict`."""
    root = ElementTree.Element("testsuites")
    suites = {target: ElementTree.SubElement(root, "testsuite", name=target) for target in results._targets}
    for result in results.results:
        name = result["case"] + (f"[{result['implementation']}]" if result["implementation"] else "")
        name += f" before {victim(result)}" if victim(result) else ""
        case = ElementTree.SubElement(suites[result["target"]], "testcase", classname=result["primitive"], name=name)
        if has_failed(result):
            tag = (
                "skipped" if result["defect"] and not strict else "failure" if result["status"] == "failed" else "error"
            )
            message = f"known defect {result['defect']}" if result["defect"] else result["status"]
            lines = [f"{label}: {line}" for label, line in text.details(result)]
            ElementTree.SubElement(case, tag, message=message).text = "\n".join(lines)
        elif result["status"] != "passed":
            ElementTree.SubElement(case, "skipped", message=f"{result['status']}: {result.get('reason', '')}")
    if (objection := results._objection(strict)) and all(
        root.find(f".//{tag}") is None for tag in ("failure", "error")
    ):
        run = ElementTree.SubElement(ElementTree.SubElement(root, "testsuite", name="run"), "testcase", name="run")
        ElementTree.SubElement(run, "error", message=objection)
    for element in (root, *root):
        for total, tag in [("tests", "testcase"), ("failures", "failure"), ("errors", "error"), ("skipped", "skipped")]:
            element.set(total, str(len(element.findall(f".//{tag}"))))
    ElementTree.indent(root)
    return text.printable(f'<?xml version="1.0" encoding="utf-8"?>\n{ElementTree.tostring(root, "unicode")}\n')
