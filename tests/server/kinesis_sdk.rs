//! The Rust SDK against the Kinesis API, with only its endpoint changed.

use aws_sdk_kinesis::Client;
use aws_sdk_kinesis::operation::subscribe_to_shard::SubscribeToShardOutput;
use aws_sdk_kinesis::primitives::Blob;
use aws_sdk_kinesis::types::{ShardIteratorType, StartingPosition, SubscribeToShardEvent};

use crate::support::kinesis::shard_id;
use crate::support::{DEADLINE, Node};

/// A stream "s" of one shard, and its ARN.
async fn create(client: &Client) -> String {
    client.create_stream().stream_name("s").shard_count(1).send().await.unwrap();
    client
        .describe_stream_summary()
        .stream_name("s")
        .send()
        .await
        .unwrap()
        .stream_description_summary
        .unwrap()
        .stream_arn
}

async fn next(subscription: &mut SubscribeToShardOutput) -> Option<SubscribeToShardEvent> {
    let event = tokio::time::timeout(DEADLINE, subscription.event_stream.recv()).await.unwrap().unwrap();
    event.map(|event| event.as_subscribe_to_shard_event().unwrap().clone())
}

#[tokio::test]
async fn a_stream_works_by_its_arn_alone_in_any_region() {
    let node = Node::start("");
    let client = node.kinesis().sdk();
    let arn = create(&client).await;
    assert_eq!(arn, "arn:aws:kinesis:eu-north-1:000000000000:stream/s");
    let bytes: Vec<u8> = (0..=255).collect();
    let put =
        client.put_record().stream_arn(&arn).partition_key("k").data(Blob::new(bytes.clone())).send().await.unwrap();
    let request = client
        .get_shard_iterator()
        .stream_arn(&arn)
        .shard_id(put.shard_id)
        .shard_iterator_type(ShardIteratorType::TrimHorizon);
    let page =
        client.get_records().set_shard_iterator(request.send().await.unwrap().shard_iterator).send().await.unwrap();
    assert_eq!((page.records[0].data.as_ref(), &page.records[0].sequence_number), (&bytes[..], &put.sequence_number));
    let missing = client.list_shards().stream_name("absent").send().await.unwrap_err();
    assert!(missing.into_service_error().is_resource_not_found_exception());
}

#[tokio::test]
async fn a_subscription_resumes_is_taken_over_runs_out_and_ends_with_the_shard() {
    let node = Node::rehearsal("");
    let client = node.kinesis().sdk();
    let registered =
        client.register_stream_consumer().stream_arn(create(&client).await).consumer_name("c").send().await.unwrap();
    let subscribe = async |kind, number: Option<&str>| {
        let position =
            StartingPosition::builder().r#type(kind).set_sequence_number(number.map(String::from)).build().unwrap();
        let request = client.subscribe_to_shard().consumer_arn(registered.consumer().unwrap().consumer_arn());
        request.shard_id(shard_id(0)).starting_position(position).send().await.unwrap()
    };
    let mut first = subscribe(ShardIteratorType::Latest, None).await;
    let idle = next(&mut first).await.unwrap();
    node.kinesis().put("s", "k", "one");
    assert_eq!(next(&mut first).await.unwrap().records[0].data.as_ref(), b"one");

    for kind in [ShardIteratorType::AtSequenceNumber, ShardIteratorType::AfterSequenceNumber] {
        let mut resumed = subscribe(kind, Some(&idle.continuation_sequence_number)).await;
        assert_eq!(next(&mut resumed).await.unwrap().records.len(), 1);
        assert!(next(&mut first).await.is_none());
        first = resumed;
    }
    node.advance_clock(300);
    node.kinesis().split("s", &shard_id(0), 1 << 127);
    assert!(next(&mut first).await.is_none());

    let mut last = subscribe(ShardIteratorType::TrimHorizon, None).await;
    let end = next(&mut last).await.unwrap();
    assert_eq!((end.records.len(), end.child_shards().len(), end.continuation_sequence_number.as_str()), (1, 2, ""));
    assert!(next(&mut last).await.is_none());
}
