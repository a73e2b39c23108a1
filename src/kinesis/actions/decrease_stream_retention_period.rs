//! DecreaseStreamRetentionPeriod.

use std::cmp::Ordering;

use super::increase_stream_retention_period::{Input, change_retention};
use crate::kinesis::context::Context;
use crate::kinesis::exception::Outcome;

pub async fn handle(context: &Context, input: Input) -> Outcome {
    change_retention(context, input, Ordering::Greater).await
}
