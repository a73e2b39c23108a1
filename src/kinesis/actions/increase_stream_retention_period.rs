//! IncreaseStreamRetentionPeriod. It sets the topic's `retention.ms`.

use std::cmp::Ordering;

use crate::kinesis::context::{Context, RETENTION_HOURS};
use crate::kinesis::document::document;
use crate::kinesis::exception::{Exception, Outcome};
use crate::kinesis::shapes::input;
use crate::kinesis::validate;
use crate::topics::settings::RETENTION_MS;

input! { stream, retention_period_hours: i64 }

pub async fn handle(context: &Context, input: Input) -> Outcome {
    change_retention(context, input, Ordering::Less).await
}

/// `forbidden` is how the new period may not compare with the current one.
pub async fn change_retention(context: &Context, input: Input, forbidden: Ordering) -> Outcome {
    let hours = validate::required("retentionPeriodHours", input.retention_period_hours)?;
    let stream = context.stream(input.stream_name.as_deref(), input.stream_arn.as_deref())?;
    let (current, (min, max)) = (stream.retention_hours(), RETENTION_HOURS.into_inner());
    let outside =
        || Exception::invalid(format!("The retention period must be from {min} to {max} hours, and was {hours}."));
    let hours = u32::try_from(hours).ok().filter(|hours| RETENTION_HOURS.contains(hours)).ok_or_else(outside)?;
    if hours.cmp(&current) == forbidden {
        return Err(Exception::invalid(format!(
            "This call cannot change the retention period from {current} to {hours} hours."
        )));
    }
    // Asking for the reported period changes nothing, or "increasing" a topic that is kept for ever would cut it.
    context
        .update(&stream, |record, _| {
            record.overrides.extend((hours != current).then(|| (RETENTION_MS.into(), hours_as_millis(hours))));
            Ok(document! {})
        })
        .await
}

pub fn hours_as_millis(hours: u32) -> String {
    (u64::from(hours) * 3_600_000).to_string()
}
