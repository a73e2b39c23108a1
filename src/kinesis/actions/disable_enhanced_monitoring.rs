//! DisableEnhancedMonitoring.

use super::enable_enhanced_monitoring::{Input, set_metrics};
use crate::kinesis::context::Context;
use crate::kinesis::exception::Outcome;

pub async fn handle(context: &Context, input: Input) -> Outcome {
    set_metrics(context, input, false).await
}
