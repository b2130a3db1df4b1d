"""Results as JUnit XML, for CI systems."""

from __future__ import annotations

from xml.etree import ElementTree

from dnnl_ffi.conformance.report import text
from dnnl_ffi.conformance.report.gate import DEFAULT_GATE, Gate
from dnnl_ffi.conformance.report.results import Results
from dnnl_ffi.conformance.report.summary import fails_run, has_failed, victim


def report(results: Results, gate: Gate = DEFAULT_GATE) -> str:
    """A failure that does not fail the run counts as skipped."""
    root = ElementTree.Element("testsuites")
    suites = {target: ElementTree.SubElement(root, "testsuite", name=target) for target in results._targets}
    for result in results.results:
        name = result["case"] + (f"[{result['implementation']}]" if result["implementation"] else "")
        name += f" before {victim(result)}" if victim(result) else ""
        case = ElementTree.SubElement(suites[result["target"]], "testcase", classname=result["primitive"], name=name)
        if has_failed(result):
            tag = "failure" if result["status"] == "failed" else "error"
            tag = tag if fails_run(result, gate.strict) else "skipped"
            message = text.label(result["defect"]) if result["defect"] else result["status"]
            message = f"waived: {message}" if result.get("waived") else message
            lines = [f"{label}: {line}" for label, line in text.details(result)]
            ElementTree.SubElement(case, tag, message=message).text = "\n".join(lines)
        elif result["status"] != "passed":
            ElementTree.SubElement(case, "skipped", message=f"{result['status']}: {result.get('reason', '')}")
    if (objection := gate.objection(results)) and all(root.find(f".//{tag}") is None for tag in ("failure", "error")):
        run = ElementTree.SubElement(ElementTree.SubElement(root, "testsuite", name="run"), "testcase", name="run")
        ElementTree.SubElement(run, "error", message=objection)
    for element in (root, *root):
        for total, tag in [("tests", "testcase"), ("failures", "failure"), ("errors", "error"), ("skipped", "skipped")]:
            element.set(total, str(len(element.findall(f".//{tag}"))))
    ElementTree.indent(root)
    return text.printable(f'<?xml version="1.0" encoding="utf-8"?>\n{ElementTree.tostring(root, "unicode")}\n')
