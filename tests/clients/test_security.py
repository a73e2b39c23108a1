"""Real clients connect with each mechanism, and are turned away without it."""

import json
import os
import ssl
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import urlopen

import boto3
import kafka
import pytest
from botocore.exceptions import ClientError

from harness.broker import Broker, numbered, values_of
from harness.certificates import Authority
from harness.programs import PROGRAMS, as_input, parse
from harness.sdks import SDKS, Sdk
from harness.servers import Shardgate
from harness.waiting import eventually

pytestmark = pytest.mark.only("local")

PASSWORD = "sésame, o=pen"
MECHANISMS = ["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"]
RIGHTS = {"read": {"topics": "t", "groups": ["g*", "unused"]}, "write": {"topics": "t"}}


@pytest.fixture
def authority(tmp_path):
    return Authority(tmp_path / "authority")


@pytest.fixture
def server(processes, authority, tmp_path):
    (tmp_path / "password").write_text(PASSWORD + "\n")
    certificate, key = authority.issue("server")
    users = [
        {"name": "app", "password": {"file": str(tmp_path / "password")}} | RIGHTS,
        {"name": "certified"} | RIGHTS,
    ]
    tls = {"certificate": certificate, "key": key, "client_ca": authority.certificate}
    return Shardgate(processes, tls=tls, users=users, topics=[{"topic": "t"}]).start(ready=False)


def librdkafka_settings(authority, mechanism, password=PASSWORD):
    settings = {"ssl.ca.location": authority.certificate, "log_level": 0}
    if mechanism == "certificate":
        files = dict(
            zip(
                ["ssl.certificate.location", "ssl.key.location"],
                authority.issue("certified"),
                strict=True,
            )
        )
        return settings | files | {"security.protocol": "SSL"}
    login = {"sasl.mechanism": mechanism, "sasl.username": "app", "sasl.password": password}
    return settings | login | {"security.protocol": "SASL_SSL"}


@pytest.mark.parametrize("mechanism", [*MECHANISMS, "certificate"])
def test_librdkafka(server, authority, processes, mechanism):
    settings = librdkafka_settings(authority, mechanism)
    Broker(server.address, settings).write("t", numbered(0, 3))
    assert values_of(Broker(server.address, settings).read("t", 3)) == numbered(0, 3)
    options = [f"-X{key}={value}" for key, value in settings.items()]
    kcat = processes.start("kcat", [*PROGRAMS["kcat"].read_to_end(server.address, "t"), *options])
    assert len(parse(kcat.output())) == 3
    if mechanism in MECHANISMS:
        assert not Broker(
            server.address, librdkafka_settings(authority, mechanism, "guess")
        ).answers()
        assert "the password is wrong" in server.process.stderr


@pytest.mark.parametrize("mechanism", [*MECHANISMS, "certificate"])
def test_java(server, authority, processes, mechanism):
    settings = ["ssl.truststore.type=PEM", f"ssl.truststore.location={authority.certificate}"]
    if mechanism == "certificate":
        store = authority.folder / "store.pem"
        store.write_text("".join(Path(file).read_text() for file in authority.issue("certified")))
        settings += [
            "security.protocol=SSL",
            "ssl.keystore.type=PEM",
            f"ssl.keystore.location={store}",
        ]
    else:
        module = "plain.PlainLoginModule" if mechanism == "PLAIN" else "scram.ScramLoginModule"
        user = f'username="app" password={json.dumps(PASSWORD)}'
        login = f"org.apache.kafka.common.security.{module} required {user};"
        settings += [
            "security.protocol=SASL_SSL",
            f"sasl.mechanism={mechanism}",
            f"sasl.jaas.config={login}",
        ]
    java, env = PROGRAMS["java"], os.environ | {"CLIENT_SETTINGS": "\n".join(settings)}
    processes.start(
        "java", java.produce(server.address, "t"), env=env, stdin=as_input([("k", "v")])
    ).output()
    consumer = processes.start("java", java.consume(server.address, "t", "g", 1), env=env)
    assert parse(consumer.output()) == [(0, 0, "k", "v")]


@pytest.mark.parametrize("mechanism", MECHANISMS)
def test_kafka_python(server, authority, mechanism):
    producer = kafka.KafkaProducer(
        bootstrap_servers=server.address,
        security_protocol="SASL_SSL",
        ssl_cafile=authority.certificate,
        sasl_mechanism=mechanism,
        sasl_plain_username="app",
        sasl_plain_password=PASSWORD,
    )
    assert producer.send("t", b"v").get(60).offset == 0
    producer.close()


@pytest.mark.parametrize("name", SDKS)
def test_each_sdk_signs_as_the_server_expects(processes, name):
    users = [{"name": "test", "password": {"env": "AWS_SECRET_ACCESS_KEY"}, "admin": "*"}]
    server = Shardgate(processes, users=users, topics=[{"topic": "t"}]).start()
    client = Sdk(name, processes, server.kinesis_url)
    [(shard, _)] = client.put("t", [("ключ", b"data")])
    assert [record.data for record in client.read("t", shard)] == [b"data"]


def test_boto3_over_tls(server, authority):
    def client(secret):
        keys = {"aws_access_key_id": "app", "aws_secret_access_key": secret}
        return boto3.client(
            "kinesis", endpoint_url=server.tls_url, verify=authority.certificate, **keys
        )

    client(PASSWORD).put_record(StreamName="t", PartitionKey="k", Data=b"v")
    with pytest.raises(ClientError, match="AccessDenied"):
        client(PASSWORD).delete_stream(StreamName="t")
    with pytest.raises(ClientError, match="InvalidSignature"):
        client("guess").list_streams()


def test_the_http_port_takes_a_certificate_or_a_password(server, authority, processes, tmp_path):
    context, url = (
        ssl.create_default_context(cafile=authority.certificate),
        f"https://{server.http_address}/metrics",
    )
    with pytest.raises(HTTPError, match="401"):
        urlopen(url, context=context)
    context.load_cert_chain(*authority.issue("certified"))
    assert b'kafka_topic_partitions{topic="t"} 1' in urlopen(url, context=context).read()

    login = {
        "tls": {"ca": authority.certificate},
        "user": "app",
        "password": {"file": str(tmp_path / "password")},
    }
    (tmp_path / "login.yaml").write_text(json.dumps(login))
    command = [os.environ["SHARDGATE_BIN"], "lag", "--http", server.http_address]
    assert (
        "CONSUMER"
        in processes.start("lag", [*command, "--login", tmp_path / "login.yaml"]).output()
    )


def test_a_certificate_from_another_authority_is_refused(server, authority, tmp_path):
    settings = librdkafka_settings(Authority(tmp_path / "other"), "certificate")
    assert not Broker(
        server.address, settings | {"ssl.ca.location": authority.certificate}
    ).answers()
    assert "the TLS handshake failed" in server.process.stderr


def test_a_renewed_certificate_is_served_without_a_signal(server, authority):
    renewed = Path(authority.issue("server")[0]).read_text()
    for port in (server.port, server.kinesis_port):
        eventually(
            lambda port=port: ssl.get_server_certificate(("127.0.0.1", port)) == renewed,
            "the renewal",
        )
