//! Lets a gateway under test follow the clock of the rehearsal that stands in for Kinesis.

use std::time::Duration;

use aws_sdk_kinesis::config::interceptors::BeforeDeserializationInterceptorContextRef;
use aws_sdk_kinesis::config::{ConfigBag, Intercept, RuntimeComponents};
use aws_sdk_kinesis::error::BoxError;

use crate::clock::{ADVANCE_HEADER, Clock};

/// The advance comes with each reply, so the gateway never sees records expire before it sees time pass.
#[derive(Debug)]
pub(super) struct FollowClock(pub(super) Clock);

impl Intercept for FollowClock {
    fn name(&self) -> &'static str {
        "FollowClock"
    }

    fn read_after_transmit(
        &self,
        context: &BeforeDeserializationInterceptorContextRef<'_>,
        _: &RuntimeComponents,
        _: &mut ConfigBag,
    ) -> Result<(), BoxError> {
        if let Some(advance_ms) = context.response().headers().get(ADVANCE_HEADER) {
            self.0.advance_to(Duration::from_millis(advance_ms.parse()?));
        }
        Ok(())
    }
}
