"""Consumer groups with several members."""

from contextlib import ExitStack

import pytest
from confluent_kafka import ConsumerGroupState

from harness.broker import numbered, record_of, take, values_of
from harness.waiting import eventually

PARTITIONS = 6
PROTOCOLS = {
    "range": {"partition.assignment.strategy": "range"},
    "cooperative-sticky": {"partition.assignment.strategy": "cooperative-sticky"},
    "server-uniform": {"group.protocol": "consumer"},
    "server-range": {"group.protocol": "consumer", "group.remote.assignor": "range"},
}


class Member:
    def __init__(self, consumer, topic):
        self.consumer = consumer
        self.owned = set()
        self.revoked = []
        consumer.subscribe([topic], on_assign=self._assign, on_revoke=self._revoke)

    def _assign(self, _consumer, partitions):
        self.owned |= {entry.partition for entry in partitions}

    def _revoke(self, _consumer, partitions):
        numbers = [entry.partition for entry in partitions]
        self.owned -= set(numbers)
        self.revoked += numbers


class Team:
    """The members of one group, polled in turn."""

    def __init__(self, broker, topic, group):
        self.broker, self.topic, self.group = broker, topic, group
        self.members = {}
        self.sent = []
        self.received = []
        self._exits = {}

    def join(self, name, settings):
        classic = {} if "group.protocol" in settings else {"heartbeat.interval.ms": 200}
        settings = {"client.id": name} | classic | settings
        self._exits[name] = ExitStack()
        consumer = self._exits[name].enter_context(self.broker.consumer(self.group, settings))
        self.members[name] = Member(consumer, self.topic)
        self.settle()

    def leave(self, name):
        del self.members[name]
        self._exits.pop(name).close()

    def poll(self):
        for member in self.members.values():
            for record in map(record_of, member.consumer.consume(100, 0.02)):
                assert record.partition in member.owned
                self.received.append(record.value)

    def settle(self):
        def balanced():
            self.poll()
            shares = [member.owned for member in self.members.values()]
            owned = sorted(partition for share in shares for partition in share)
            return owned == list(range(PARTITIONS)) and len(set(map(len, shares))) == 1

        eventually(balanced, f"an even assignment among {list(self.members)}")

    def work(self):
        """Sends a record to each partition, and commits once the members have them all."""
        values = numbered(len(self.sent), len(self.sent) + PARTITIONS)
        messages = [{"value": value, "partition": index} for index, value in enumerate(values)]
        self.broker.send(self.topic, messages)
        self.sent += values

        def caught_up():
            self.poll()
            return set(self.received) >= set(self.sent)

        eventually(caught_up, "the members to catch up")
        for member in self.members.values():
            member.consumer.commit(asynchronous=False)


@pytest.fixture
def team(broker, new_topic, group):
    team = Team(broker, new_topic(PARTITIONS), group)
    yield team
    for name in list(team.members):
        team.leave(name)


@pytest.mark.parametrize("strategy", PROTOCOLS)
def test_each_record_is_read_once_as_members_come_and_go(team, strategy):
    for name in "abc":
        team.join(name, PROTOCOLS[strategy])
        team.work()
    for name in "ab":
        team.leave(name)
        team.settle()
        team.work()
    assert sorted(team.received) == sorted(team.sent)


@pytest.mark.parametrize(
    ("strategy", "given_up"), [("range", 6), ("cooperative-sticky", 3), ("server-uniform", 3)]
)
def test_what_a_member_gives_up_when_another_joins(team, strategy, given_up):
    for name in "ab":
        team.join(name, PROTOCOLS[strategy])
    assert len(team.members["a"].revoked) == given_up


@pytest.mark.parametrize("restarted", ["leader", "follower"])
@pytest.mark.parametrize(
    "protocol",
    [{"session.timeout.ms": 120_000}, PROTOCOLS["server-uniform"]],
    ids=["classic", "consumer"],
)
def test_a_static_member_restarts_without_a_rebalance(team, restarted, protocol):
    def join(name):
        team.join(name, {"group.instance.id": name} | protocol)

    for name in ("leader", "follower", "bystander"):
        join(name)
    team.work()
    before = {name: set(member.owned) for name, member in team.members.items()}
    for member in team.members.values():
        member.revoked.clear()

    team.leave(restarted)
    join(restarted)
    team.work()

    assert {name: member.owned for name, member in team.members.items()} == before
    assert [member.revoked for member in team.members.values()] == [[], [], []]
    assert sorted(team.received) == sorted(team.sent)


def test_a_stopped_group_is_still_listed(broker, new_topic, group):
    topic = new_topic()
    broker.write(topic, numbered(0, 3))
    with broker.consumer(group) as consumer:
        consumer.subscribe([topic])
        assert values_of(take(consumer, 3)) == numbered(0, 3)
        consumer.commit(asynchronous=False)
        assert broker.groups()[group].state == ConsumerGroupState.STABLE

    eventually(lambda: broker.groups()[group].state == ConsumerGroupState.EMPTY, "an empty group")
    assert broker.committed(group) == {0: 3}


def test_a_pattern_subscription_picks_up_a_new_topic(broker, new_topic, topic_name, group):
    first, second, other = new_topic(), topic_name(), new_topic()
    for topic in (first, other):
        broker.write(topic, [topic.encode()])
    with broker.consumer(group, PROTOCOLS["server-uniform"]) as consumer:
        consumer.subscribe([f"^({first}|{second})"])
        assert values_of(take(consumer, 1)) == [first.encode()]
        broker.write(broker.create_topic(second), [second.encode()])
        assert values_of(take(consumer, 1)) == [second.encode()]
        assert {entry.topic for entry in consumer.assignment()} == {first, second}
