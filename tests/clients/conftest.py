"""Chooses the targets that each test runs against, and provides their servers."""

from functools import cached_property

import pytest

from harness.aws import Emulators, Stream, sealed_environment
from harness.leases import Leases
from harness.processes import Processes
from harness.proxy import Proxy
from harness.s3 import S3
from harness.servers import (
    ApacheKafka,
    Rehearsal,
    Shardgate,
    keeping_everything,
    on_kinesis,
    unique,
)

TARGETS = ["local", "kinesis", "apache-kafka"]
FORMATS = ["kpl", "kafka"]
OWNERS = pytest.StashKey()


def pytest_addoption(parser):
    parser.addoption("--against", action="append", choices=TARGETS, help="repeat for several")


def pytest_generate_tests(metafunc):
    only = metafunc.definition.get_closest_marker("only")
    targets = only.args if only else TARGETS
    if "record_format" not in metafunc.fixturenames:
        metafunc.parametrize("target", targets)
        return
    cases = [
        pytest.param(target, name, id=f"{target}-{name}" if name else target)
        for target in targets
        for name in (FORMATS if target == "kinesis" else [None])
    ]
    metafunc.parametrize(("target", "record_format"), cases)


def pytest_collection_modifyitems(config, items):
    chosen = config.getoption("against") or ["local", "kinesis"]
    others = [item for item in items if item.callspec.params["target"] not in chosen]
    config.hook.pytest_deselected(items=others)
    items[:] = [item for item in items if item not in others]


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.failed:
        for owner in item.stash.get(OWNERS, []):
            for process in owner.started:
                if log := process.stderr[-3000:]:
                    report.sections.append((f"end of {process.logs / 'stderr'}", log))
    return report


class Shared:
    """The servers that outlive a test, each started when it is first wanted."""

    def __init__(self, processes):
        self.processes = processes

    @cached_property
    def emulators(self):
        return Emulators(self.processes)

    @cached_property
    def apache_kafka(self):
        return ApacheKafka(self.processes).start()

    @cached_property
    def s3(self):
        return S3(self.processes)

    @cached_property
    def local(self):
        return Shardgate(self.processes).start()

    @cached_property
    def kinesis(self):
        mappings = [{"topic": f"{name}.*", "format": name} for name in FORMATS]
        mappings = [each | {"transactions": True} for each in [*mappings, {"topic": "topic-*"}]]
        archive = str(self.processes.folder / "archive")
        return on_kinesis(self.processes, self.emulators, mappings, archive).start()

    @cached_property
    def untuned_kinesis(self):
        return on_kinesis(self.processes, self.emulators, read=None, polls_per_second=None).start()


@pytest.fixture(scope="session")
def shared(tmp_path_factory):
    with (
        sealed_environment(tmp_path_factory.mktemp("aws")),
        Processes(tmp_path_factory.mktemp("shared")) as processes,
    ):
        yield Shared(processes)


@pytest.fixture(autouse=True)
def processes(request, target, shared, tmp_path):
    """The test's own processes. Its arguments give every test a target and a sealed environment."""
    with Processes(tmp_path) as processes:
        request.node.stash[OWNERS] = [shared.processes, processes]
        yield processes


@pytest.fixture
def broker(target, shared):
    return getattr(shared, target.replace("-", "_"))


@pytest.fixture
def own_broker(target, shared, processes):
    """A broker that the test may stop."""
    if target == "kinesis":
        return on_kinesis(processes, shared.emulators).start()
    return (Shardgate if target == "local" else ApacheKafka)(processes).start()


@pytest.fixture
def rehearsal(processes):
    return Rehearsal(processes).start()


@pytest.fixture
def full_broker(request, target, processes):
    """The test's own broker with every feature on. A gateway runs on the quick `rehearsal`."""
    if target != "kinesis":
        return request.getfixturevalue("own_broker")
    aws, emulators = map(request.getfixturevalue, ("rehearsal", "emulators"))
    backend = {"endpoint": aws.kinesis_url, "follow_clock": True, "read": None}
    return keeping_everything(processes, emulators, **backend).start()


@pytest.fixture
def topic_name(broker):
    """Names topics, and deletes them afterwards: even an idle shard is polled."""
    names = []

    def name(record_format=None):
        names.append(unique(f"{record_format}.topic" if record_format else "topic"))
        return names[-1]

    yield name
    for topic in broker.topics().keys() & names:
        broker.delete_topic(topic)


@pytest.fixture
def new_topic(broker, topic_name):
    def create(partitions=1, config=None, record_format=None):
        return broker.create_topic(topic_name(record_format), partitions, config)

    return create


@pytest.fixture
def group():
    return unique("group")


@pytest.fixture
def emulators(shared):
    return shared.emulators


@pytest.fixture
def stream(emulators):
    """A stream that does not exist yet."""
    return Stream(emulators.kinesis, unique("stream"))


@pytest.fixture
def leases(emulators):
    """A lease table that does not exist yet."""
    return Leases(emulators.dynamodb)


@pytest.fixture
def gateway(processes, emulators):
    """Configures a gateway on Kinesis from mappings and backend settings."""
    return lambda *mappings, **backend: on_kinesis(processes, emulators, mappings, **backend)


@pytest.fixture
def proxy(emulators):
    with Proxy(emulators.kinesis_url) as proxy:
        yield proxy
    assert proxy.oversized == []


@pytest.fixture
def s3(shared):
    return shared.s3


@pytest.fixture
def delivering(request, target, processes):
    """Starts a server whose topic `t` has these deliveries."""

    def start(*deliveries, partitions=3):
        mappings = [{"topic": "t", "partitions": partitions, "transactions": True}]
        if target == "local":
            server = Shardgate(processes, topics=mappings)
        else:
            aws, emulators = map(request.getfixturevalue, ("rehearsal", "emulators"))
            server = on_kinesis(processes, emulators, mappings, endpoint=aws.kinesis_url, read=None)
        server.config["deliveries"] = [{"name": "d", "topic": "t"} | each for each in deliveries]
        return server.start()

    return start
