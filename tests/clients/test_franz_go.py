"""franz-go's own integration tests."""

import os
import re

import pytest

from harness.processes import CACHE

pytestmark = [pytest.mark.jvm, pytest.mark.timeout(1500)]


def test_its_own_suite_passes(full_broker, target, processes):
    settings = {"KGO_SEEDS": full_broker.address, "KGO_TEST_RF": "1", "KGO_TEST_RECORDS": "10000"}
    chosen = "^(TestGroupETL|TestTxnEtl)$" if target == "kinesis" else "."
    options = ["-test.v", f"-test.run={chosen}", "-test.skip=^TestShareGroup"]
    # One test reads its package's source.
    source = (CACHE / "franz-go/source").read_text().strip()
    command = ["env", "--chdir", source, CACHE / "franz-go/kgo.test", *options]
    suite = processes.start("kgo", command, env=os.environ | settings)
    suite.wait(timeout=1400)

    assert re.findall(r"--- FAIL: (\S+)", suite.stdout) == []
    passed = re.findall(r"^--- PASS: (\S+)", suite.stdout, re.MULTILINE)
    assert {"TestGroupETL", "TestTxnEtl"} <= set(passed)
    assert len(passed) >= (2 if target == "kinesis" else 143)
    assert not re.search("does not support (KIP-848|static)", suite.stdout)
