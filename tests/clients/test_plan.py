"""`shardgate plan`, on a live Apache Kafka."""

import os
import random
import re
import time

import pytest
import yaml

from harness.servers import on_kinesis, unique

pytestmark = pytest.mark.only("kinesis")


@pytest.fixture
def plan(processes):
    return lambda *words: processes.start("plan", [os.environ["SHARDGATE_BIN"], "plan", *words])


def test_the_file_names_what_will_not_carry_over_passes_check_and_runs(
    shared, plan, processes, rehearsal, emulators
):
    kafka, prefix, dice = shared.apache_kafka, unique("plan"), random.Random(1)
    quiet = kafka.create_topic(f"{prefix}.quiet", 8)
    kafka.create_topic(f"{prefix}.compacted", 1, {"cleanup.policy": "compact"})
    large = kafka.create_topic(f"{prefix}.large", 1, {"max.message.bytes": "4000000"})
    kafka.write(large, [dice.randbytes(2_000_000)], settings={"message.max.bytes": 4_000_000})
    producer = kafka.producer({"transactional.id": prefix})
    producer.init_transactions()
    producer.begin_transaction()
    producer.produce(kafka.create_topic(f"{prefix}.atomic"), b"value")
    producer.commit_transaction()
    hot, then = kafka.create_topic(f"{prefix}.hot", 4), int(time.time() * 1000) - 500
    burst = [{"value": dice.randbytes(100_000), "timestamp": then, "partition": 1}] * 200
    kafka.send(hot, burst)

    options = ["--bootstrap", kafka.address, "--topic", f"{prefix}.*", "--watch", "0s"]
    text = plan(*options, "--window", "240s").output()
    cautions = {
        name: re.findall(r"CAUTION, ([^:]+):", comments)
        for comments, name in re.findall(r'((?:  #.*\n)+)  - topic: ".*\.(\w+)"', text)
    }
    assert cautions == {
        "atomic": ["transactions"],
        "compacted": ["compaction"],
        "hot": ["hot partitions"],
        "large": ["large records"],
        "quiet": [],
    }
    sizes = {each["topic"]: each.get("shards") for each in yaml.safe_load(text)["topics"]}
    assert (sizes[quiet], sizes[hot] > 1) == (1, True)

    gateway = on_kinesis(processes, emulators, endpoint=rehearsal.kinesis_url)
    gateway.config = yaml.safe_load(text) | {
        key: gateway.config[key] for key in ("backend", "listen")
    }
    assert "would create" in gateway.command("check").output()
    gateway.start().write(large, [bytes(2_000_000)], settings={"message.max.bytes": 4_000_000})
    assert len(gateway.ends(quiet)) == 8


def test_the_estimate_follows_the_price_list(shared, plan, tmp_path):
    topic = shared.apache_kafka.create_topic(unique("topic"))
    prices = dict.fromkeys(yaml.safe_load(plan("--print-prices").output()), 0) | {"shard_hour": 2}
    (tmp_path / "prices.yaml").write_text(yaml.dump(prices))
    options = ["--topic", topic, "--watch", "0s", "--prices", tmp_path / "prices.yaml"]
    assert (
        "about $1460 a month" in plan("--bootstrap", shared.apache_kafka.address, *options).output()
    )
