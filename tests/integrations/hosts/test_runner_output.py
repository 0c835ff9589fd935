"""The files in runner_output/ are what each runner printed for a small project, with its folder renamed."""

from pathlib import Path

import pytest

from perdure.integrations.hosts import runner_output

FAILED = {
    "pytest": ["test_a.py::TestM::test_err", "test_a.py::TestM::test_sum", "test_a.py::test_p[a - b]"],
    "unittest": ["test_a.TestM.test_err", "test_a.TestM.test_sum"],
    "jest": ["cart › adds up", "top"],
    "vitest": ["t/a.test.js > cart > adds up", "t/a.test.js > top"],
    "go": ["TestSum/neg", "TestTop"],
    "cargo": ["tests::sum"],
}


def printed(runner, how):
    return (Path(__file__).with_name("runner_output") / f"{runner}-{how}.txt").read_text(encoding="utf-8")


@pytest.mark.parametrize("runner", FAILED)
def test_a_report_is_read_whole_and_from_its_last_lines(runner):
    names, output = FAILED[runner], printed(runner, "failed")
    for text in (output, output.replace("\n", "\r\n")):
        assert vars(runner_output.read(text)) == {"runner": runner, "failed": len(names), "names": names}
    tail = runner_output.read("\n".join(output.splitlines()[-10:]))
    assert (tail.runner, tail.failed) == (runner, len(names))
    assert vars(runner_output.read(printed(runner, "passed"))) == {"runner": runner, "failed": 0, "names": []}


@pytest.mark.parametrize(
    "text",
    [
        "",
        "OK",
        "Ran the job\nOK",
        "2 failed logins",
        "  ● nginx.service",
        "ERROR no such file",
        pytest.param(" passed" * 10**5, id="long"),
    ],
)
def test_other_output_is_no_report(text):
    assert runner_output.read(text) is None
