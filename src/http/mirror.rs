//! The HTTP port of `shardgate mirror`.

use std::sync::Arc;

use hyper::body::Incoming;
use hyper::{Request, StatusCode};

use super::exposition::{Exposition, Labels};
use super::guard::Guard;
use super::{Outcome, Refusal, json, reply, text};
use crate::access::{Access, Caller};
use crate::error::Error;
use crate::mirror::{Mirror, Progress, TopicProgress};
use crate::net::Listener;
use crate::tasks::Tasks;
use crate::web;

pub fn serve(listener: Listener, access: Arc<Access>, mirror: Arc<Mirror>, tasks: &Tasks) {
    let guard = Arc::new(Guard::new(access.clone(), &listener));
    web::serve((listener, "http"), access, tasks, move |request, caller| {
        let (guard, mirror) = (guard.clone(), mirror.clone());
        async move { route(request, caller, &guard, &mirror).await.unwrap_or_else(Refusal::into_reply) }
    });
}

async fn route(request: Request<Incoming>, mut caller: Caller, guard: &Guard, mirror: &Arc<Mirror>) -> Outcome {
    let (head, _) = request.into_parts();
    guard.admit(&head, &mut caller)?;
    match head.uri.path() {
        "/healthz" => Ok(text(StatusCode::OK, "alive".into())),
        "/" | "/status.json" => Ok(json(&mirror.progress())),
        "/sync" => {
            // A client that hangs up must not cut a pass short.
            let mirror = mirror.clone();
            let synced = tokio::spawn(async move { mirror.sync().await }).await;
            Ok(json(&synced.map_err(|error| Error::Failed(error.to_string()))??))
        }
        "/metrics" => Ok(reply(StatusCode::OK, prometheus::TEXT_FORMAT, metrics(&mirror.progress()))),
        _ => Err(Refusal(StatusCode::NOT_FOUND, "nothing is served here".into())),
    }
}

fn metrics(progress: &Progress) -> String {
    let mut out = Exposition { room: usize::MAX, ..Exposition::default() };
    let topics: Vec<_> =
        progress.topics.iter().map(|(name, topic)| (Labels::default().with("topic", name), topic)).collect();
    let mut family = |name, help, value: fn(&TopicProgress) -> u64| {
        out.family(name, help, topics.iter().map(|(labels, topic)| (labels, value(topic))))
    };
    family("shardgate_mirror_records_total", "Records copied.", |topic| topic.copied_records);
    family("shardgate_mirror_bytes_total", "Bytes copied, as they are stored.", |topic| topic.copied_bytes);
    family("shardgate_mirror_remaining_offsets", "Source offsets still to copy.", |topic| {
        topic.remaining_offsets as u64
    });
    family("shardgate_mirror_failing", "Whether the topic has an error.", |topic| topic.error.is_some().into());
    let group =
        |(name, standing): (&String, _)| Labels::default().with("group", name).with("standing", <&str>::from(standing));
    let groups: Vec<_> = progress.groups.iter().map(group).collect();
    out.family(
        "shardgate_mirror_group_info",
        "How the group stands at the target.",
        groups.iter().map(|labels| (labels, 1)),
    );
    out.gauge(
        "shardgate_mirror_expired_offsets_total",
        "Offsets that left the source before they were copied.",
        progress.expired_offsets,
    );
    progress
        .seconds_left
        .inspect(|seconds| out.gauge("shardgate_mirror_seconds_left", "Time until the mirror has caught up.", seconds));
    out.text
}
