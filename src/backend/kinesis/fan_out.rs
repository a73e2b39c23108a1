//! Enhanced fan-out: the gateway's registered consumer, and a subscription that renews itself.

use std::sync::Arc;
use std::time::Duration;

use futures_util::TryStreamExt;
use tokio::sync::{Mutex, mpsc};
use tokio::time::{Instant, sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use super::topic::KinesisTopic;
use crate::aws::kinesis::{Page, StartAt};
use crate::aws::{AwsError, Kind};
use crate::types::ShardId;

/// AWS sends an event about every five seconds, even on an idle shard.
const SILENCE_LIMIT: Duration = Duration::from_secs(12);
/// AWS refuses to renew a subscription that is younger than this.
const MIN_LIFETIME: Duration = Duration::from_secs(5);

const REGISTRATION_POLL: Duration = Duration::from_millis(500);
const REGISTRATION_POLLS: u32 = 240;
/// The readers of all shards share a failed registration for this long.
const FAILURE_LIFETIME: Duration = Duration::from_secs(5);

/// The ARN of a topic's consumer, or why there is none.
#[derive(Default)]
pub struct Registration(Mutex<Option<Result<String, (Instant, AwsError)>>>);

/// The pages of one shard, for as long as the subscription can be kept up. The last item may say why not.
pub struct Subscription {
    pub pages: mpsc::Receiver<Result<Page, AwsError>>,
    _task: AbortOnDropHandle<()>,
}

impl Subscription {
    pub fn start(topic: Arc<KinesisTopic>, shard: ShardId, from: StartAt) -> Self {
        let (sender, pages) = mpsc::channel(1);
        let task = tokio::spawn(async move {
            if let Err(error) = deliver(&topic, shard, from, &sender).await {
                if error.kind == Kind::NotFound {
                    topic.registration.0.lock().await.take_if(|registration| registration.is_ok());
                }
                let _ = sender.send(Err(error)).await;
            }
        });
        Self { pages, _task: AbortOnDropHandle::new(task) }
    }
}

async fn deliver(
    topic: &KinesisTopic,
    shard: ShardId,
    mut from: StartAt,
    pages: &mpsc::Sender<Result<Page, AwsError>>,
) -> Result<(), AwsError> {
    let consumer = consumer_arn(topic).await?;
    let silent = |_| broken(topic, "went silent");
    loop {
        let began = Instant::now();
        let mut events =
            timeout(SILENCE_LIMIT, topic.stream.subscribe(&consumer, shard, &from)).await.map_err(silent)??;
        while let Some((page, continuation)) = timeout(SILENCE_LIMIT, events.try_next()).await.map_err(silent)?? {
            from = continuation.map_or(from, StartAt::After);
            let is_last = page.is_last;
            if pages.send(Ok(page)).await.is_err() || is_last {
                return Ok(());
            }
        }
        if began.elapsed() < MIN_LIFETIME {
            return Err(broken(topic, "ended early"));
        }
    }
}

pub fn broken(topic: &KinesisTopic, how: &str) -> AwsError {
    AwsError { kind: Kind::Unknown, message: format!("kinesis:SubscribeToShard on '{}' {how}", topic.stream.name) }
}

async fn consumer_arn(topic: &KinesisTopic) -> Result<String, AwsError> {
    let mut registration = topic.registration.0.lock().await;
    let outcome = match registration.take() {
        Some(Err((at, _))) if at.elapsed() >= FAILURE_LIFETIME => None,
        kept => kept,
    };
    let outcome = match outcome {
        Some(outcome) => outcome,
        None => register(topic).await.map_err(|error| (Instant::now(), error)),
    };
    registration.insert(outcome).clone().map_err(|(_, error)| error)
}

async fn register(topic: &KinesisTopic) -> Result<String, AwsError> {
    // Named after the topic's id, so that two deployments on one stream do not take each other's subscriptions.
    let (stream_arn, name) = (topic.binding().identity.arn.clone(), format!("shardgate-{}", topic.id));
    for _ in 0..REGISTRATION_POLLS {
        match topic.stream.describe_consumer(&stream_arn, &name).await {
            Ok(Some(arn)) => return Ok(arn),
            Ok(None) => {}
            Err(error) if error.kind == Kind::NotFound => topic.stream.register_consumer(&stream_arn, &name).await?,
            Err(error) => return Err(error),
        }
        sleep(REGISTRATION_POLL).await;
    }
    Err(broken(topic, "has no active consumer"))
}
