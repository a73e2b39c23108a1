//! Creating, changing and deleting topics.

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::delete_records_request::{DeleteRecordsPartition, DeleteRecordsTopic};
use kafka_protocol::messages::incremental_alter_configs_request::{AlterConfigsResource, AlterableConfig};
use kafka_protocol::messages::*;

use crate::support::batches::batch;
use crate::support::kafka::*;
use crate::support::{Node, numbered, on_every_backend, wait_until};

pub fn set_config(kafka: &mut Kafka, topic: &str, key: &str, value: &str) -> Result<(), Code> {
    let config = AlterableConfig::default().with_name(name(key)).with_value(Some(name(value)));
    let resource = AlterConfigsResource::default()
        .with_resource_type(2)
        .with_resource_name(name(topic))
        .with_configs(vec![config]);
    outcome(
        kafka.call(&IncrementalAlterConfigsRequest::default().with_resources(vec![resource]), 1).responses[0]
            .error_code,
    )
}

pub fn config(kafka: &mut Kafka, topic: &str, key: &str) -> String {
    let resource = describe_configs_request::DescribeConfigsResource::default()
        .with_resource_type(2)
        .with_resource_name(name(topic));
    let request =
        DescribeConfigsRequest::default().with_resources(vec![resource.with_configuration_keys(Some(vec![name(key)]))]);
    kafka.call(&request, 4).results[0].configs[0].value.as_deref().unwrap().into()
}

fn delete_records(kafka: &mut Kafka, topic: &str, offset: i64) -> Result<i64, Code> {
    let topic = DeleteRecordsTopic::default()
        .with_name(name(topic))
        .with_partitions(vec![DeleteRecordsPartition::default().with_offset(offset)]);
    let result =
        kafka.call(&DeleteRecordsRequest::default().with_topics(vec![topic]), 2).topics.remove(0).partitions.remove(0);
    outcome(result.error_code).map(|()| result.low_watermark)
}

#[test]
fn what_cannot_be_honoured_is_refused() {
    on_every_backend(|node, _| {
        let mut kafka = node.kafka();
        kafka.create("t", 1);
        assert_eq!(kafka.try_create("t", 1, &[]), Err(Code::TopicAlreadyExists));
        assert_eq!(kafka.try_create("../t", 1, &[]), Err(Code::InvalidTopicException));
        assert_eq!([0, 10_001].map(|count| kafka.try_create("u", count, &[])), [Err(Code::InvalidPartitions); 2]);
        assert_eq!(kafka.try_create("u", 1, &[("cleanup.policy", "shred")]), Err(Code::InvalidConfig));
        assert_eq!(set_config(&mut kafka, "t", "no.such.config", "1"), Err(Code::InvalidConfig));
        assert_eq!(kafka.grow("t", 1), Err(Code::InvalidPartitions));
        assert_eq!(kafka.delete("u"), Err(Code::UnknownTopicOrPartition));
    });
}

#[test]
fn configs_outlast_growth_and_a_crash() {
    on_every_backend(|node, _| {
        let mut kafka = node.kafka();
        kafka.create("t", 1);
        set_config(&mut kafka, "t", "max.message.bytes", "100").unwrap();
        kafka.grow("t", 3).unwrap();
        node.restart();
        let mut kafka = node.kafka();
        assert_eq!((config(&mut kafka, "t", "max.message.bytes").as_str(), kafka.partitions("t")), ("100", 3));
        assert_eq!(
            [100, 1].map(|size| kafka.produce("t", 2, batch([vec![0; size]]))),
            [Err(Code::MessageTooLarge), Ok(0)]
        );
    });
}

#[test]
fn deleted_records_stay_deleted() {
    on_every_backend(|node, _| {
        let mut kafka = node.kafka();
        kafka.create("t", 1);
        kafka.produce("t", 0, batch(numbered(0..5))).unwrap();
        assert_eq!(
            [6, 3, 1].map(|offset| delete_records(&mut kafka, "t", offset)),
            [Err(Code::OffsetOutOfRange), Ok(3), Ok(3)]
        );
        node.restart();
        let mut kafka = node.kafka();
        assert_eq!((kafka.values("t", 0), kafka.try_offset_at("t", 0, 0)), (numbered(3..5), Ok(3)));
    });
}

#[test]
fn a_recreated_topic_has_a_new_id_no_records_and_no_commits() {
    on_every_backend(|node, _| {
        let mut kafka = node.kafka();
        kafka.create("t", 1);
        kafka.produce("t", 0, batch(["old"])).unwrap();
        kafka.commit(&commit_request("g", "t", [(0, 1)])).unwrap();
        let old_id = kafka.metadata("t", false).topic_id;
        kafka.delete("t").unwrap();
        kafka.create("t", 1);
        node.restart();
        let mut kafka = node.kafka();
        assert_ne!(kafka.metadata("t", false).topic_id, old_id);
        assert_eq!((kafka.bounds("t", 0), kafka.committed("g", "t", 0)), ((0, 0), -1));
    });
}

#[test]
fn deleting_frees_the_disk() {
    let node = Node::start("topics: [{topic: t, config: {segment.bytes: 1048576}}]");
    let mut kafka = node.kafka();
    let folder = node.data_dir().join(format!("local/topics/{}", kafka.metadata("t", false).topic_id.simple()));
    (0..4).for_each(|offset| assert_eq!(kafka.produce("t", 0, batch([vec![0; 900_000]])), Ok(offset)));
    delete_records(&mut kafka, "t", 3).unwrap();
    wait_until("three segments to go", || folder.read_dir().unwrap().count() == 2);
    kafka.delete("t").unwrap();
    wait_until("the topic's folder to go", || !folder.exists());
}
