"""The Flink SQL job of docs/sql.md, on a stream that the Kinesis SDK writes."""

import json
import re
from collections import Counter
from datetime import UTC, datetime

import pytest
import yaml
from confluent_kafka import TopicPartition

from harness.aws import Stream
from harness.processes import ROOT, free_port
from harness.sdks import jvm
from harness.servers import Shardgate, on_kinesis

pytestmark = [pytest.mark.jvm, pytest.mark.only("local", "kinesis")]

PAGE = (ROOT / "docs/sql.md").read_text()
BEGAN = 1_798_761_600_000
MINUTE = 60_000


def block(language):
    return re.search(f"```{language}\n(.*?)```", PAGE, re.DOTALL)[1]


def start_job(processes, broker, checkpoints, *settings):
    script = block("sql").replace("127.0.0.1:9092", broker.address)
    path = processes.folder / "job.sql"
    path.write_text(script.replace("/var/lib/flink/checkpoints", str(checkpoints)))
    hosts = [
        *("rest.address", "rest.bind-address", "jobmanager.rpc.address", "jobmanager.bind-host"),
        *("taskmanager.host", "taskmanager.bind-host"),
    ]
    settings = [
        *(f"{key}=127.0.0.1" for key in hosts),
        *(f"rest.port={free_port()}", "parallelism.default=1", "table.local-time-zone=UTC"),
        *("restart-strategy.type=none", *settings),
    ]
    return processes.start("flink", [*jvm("flink"), path, *settings])


def test_windows_are_counted_exactly_once_across_a_restore(request, target, processes):
    if target == "local":
        broker = Shardgate(processes, topics=[{"topic": "clicks-per-minute"}]).start()
        stream = Stream(broker.kinesis, "clicks").create(shards=2)
    else:
        emulators = request.getfixturevalue("emulators")
        stream = Stream(emulators.kinesis, "clicks").create(shards=2)
        broker = on_kinesis(processes, emulators, yaml.safe_load(block("yaml"))["topics"]).start()
    expected, checkpoints = Counter(), processes.folder / "checkpoints"

    def click(first_second, end_second):
        for second in range(first_second, end_second, 10):
            clicks = [(f"/page-{n % 3}", BEGAN + second * 1000 + n) for n in range(20)]
            stream.put_all(
                (f"visitor-{at % 20}", json.dumps({"page": page, "at_ms": at}))
                for page, at in clicks
            )
            for page, at in clicks:
                minute = datetime.fromtimestamp(at // MINUTE * 60, UTC)
                expected[page, minute.strftime("%Y-%m-%d %H:%M:%S")] += 1

    def results():
        rows = [json.loads(record.value) for record in broker.read_committed("clicks-per-minute")]
        return [((row["page"], row["minute_start"]), row["clicks"]) for row in rows]

    # The third minute is half full at the checkpoint, so its counts have to come back with it.
    click(0, 150)
    job = start_job(processes, broker, checkpoints)
    job.until(lambda: len(results()) >= 6, "two windows")
    committed_end = broker.ends("clicks-per-minute")
    click(150, 270)
    with broker.consumer(settings={"isolation.level": "read_uncommitted"}) as consumer:
        output = TopicPartition("clicks-per-minute", 0)
        job.until(lambda: consumer.get_watermark_offsets(output)[1] > committed_end[0], "output")
    job.kill()

    click(270, 380)
    saved = [path.parent for path in checkpoints.glob("*/chk-*/_metadata")]
    newest = max(saved, key=lambda folder: int(folder.name.removeprefix("chk-")))
    job = start_job(processes, broker, checkpoints, f"execution.state-recovery.path={newest}")
    job.until(lambda: len(results()) >= 18, "six windows")
    last_minute = max(minute for _, minute in expected)
    assert sorted(results()) == sorted(row for row in expected.items() if row[0][1] != last_minute)
