//! The calls of enhanced fan-out.

use aws_sdk_kinesis::operation::subscribe_to_shard::SubscribeToShardOutput;
use aws_sdk_kinesis::types::SubscribeToShardEventStream::SubscribeToShardEvent;
use aws_sdk_kinesis::types::{ConsumerStatus, StartingPosition};

use super::{Page, Result, SequenceNumber, StartAt, Stream, behind};
use crate::aws::{AwsError, Kind};
use crate::types::ShardId;

/// One subscription, which AWS ends after five minutes.
pub struct Events<'a> {
    stream: &'a Stream,
    output: SubscribeToShardOutput,
}

impl Stream {
    /// The consumer's ARN, once it is active.
    pub async fn describe_consumer(&self, stream_arn: &str, name: &str) -> Result<Option<String>> {
        let request = self.kinesis.control.describe_stream_consumer().stream_arn(stream_arn).consumer_name(name);
        let consumer = self.name("DescribeStreamConsumer", request.send().await)?.consumer_description;
        Ok(consumer
            .filter(|consumer| consumer.consumer_status == ConsumerStatus::Active)
            .map(|consumer| consumer.consumer_arn))
    }

    pub async fn register_consumer(&self, stream_arn: &str, name: &str) -> Result<()> {
        let request = self.kinesis.control.register_stream_consumer().stream_arn(stream_arn).consumer_name(name);
        match self.name("RegisterStreamConsumer", request.send().await) {
            Err(error) if error.kind != Kind::InUse => Err(error),
            _ => Ok(()),
        }
    }

    pub async fn subscribe(&self, consumer_arn: &str, shard: ShardId, start: &StartAt) -> Result<Events<'_>> {
        let (kind, sequence, time) = start.parts();
        let position = StartingPosition::builder().r#type(kind).set_sequence_number(sequence).set_timestamp(time);
        let request = (self.kinesis.data.subscribe_to_shard().consumer_arn(consumer_arn).shard_id(shard.to_string()))
            .starting_position(position.build().expect("a position needs only its type"));
        Ok(Events { stream: self, output: self.name("SubscribeToShard", request.send().await)? })
    }
}

impl Events<'_> {
    /// The next page and where to resume after it, or None once the subscription has run out.
    pub async fn next(&mut self) -> Result<Option<(Page, Option<SequenceNumber>)>> {
        loop {
            let received = self.output.event_stream.recv().await;
            match received
                .map_err(|error| AwsError::named("kinesis:SubscribeToShard", &self.stream.name, &error, false))?
            {
                None => return Ok(None),
                Some(SubscribeToShardEvent(event)) => {
                    // The SDK turns a missing continuation into an empty one, so only the children tell of the end.
                    let is_last = !event.child_shards().is_empty();
                    let continuation = Some(event.continuation_sequence_number).filter(|number| !number.is_empty());
                    let records = self.stream.records("SubscribeToShard", event.records)?;
                    return Ok(Some((
                        Page { records, behind: behind(event.millis_behind_latest), is_last },
                        continuation.map(SequenceNumber),
                    )));
                }
                Some(_) => {}
            }
        }
    }
}
