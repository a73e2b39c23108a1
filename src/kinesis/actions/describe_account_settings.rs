//! DescribeAccountSettings. There is no billing, so there is no commitment.

use crate::kinesis::context::Context;
use crate::kinesis::document::document;
use crate::kinesis::exception::Outcome;
use crate::kinesis::shapes::input;

input! {}

pub async fn handle(_: &Context, _: Input) -> Outcome {
    Ok(document! {"MinimumThroughputBillingCommitment": document! {"Status": "DISABLED"}})
}
