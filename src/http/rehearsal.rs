//! Switches a running rehearsal's faults, and advances its clock.

use std::time::Duration;

use serde::Deserialize;
use serde_json::json;

use super::{Outcome, Site};
use crate::error::Error;
use crate::rehearsal::{Faults, Rehearsal};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Advance {
    advance_seconds: u64,
}

pub(super) fn faults(site: &Site, new: Option<Faults>) -> Outcome {
    let rehearsal = rehearsal(site)?;
    if let Some(faults) = new {
        faults.check().map_err(Error::InvalidSetting)?;
        rehearsal.set_faults(faults);
    }
    Ok(super::json(&rehearsal.faults()))
}

pub(super) async fn clock(site: &Site, advance: Option<Advance>) -> Outcome {
    let rehearsal = rehearsal(site)?;
    let clock = &rehearsal.clock;
    if let Some(advance) = advance {
        rehearsal.advance_clock(Duration::from_secs(advance.advance_seconds)).await?;
    }
    Ok(super::json(&json!({"now_ms": clock.now(), "advanced_seconds": clock.advanced_by().as_secs()})))
}

/// Advancing the clock expires records, so these controls exist only where they were asked for.
fn rehearsal(site: &Site) -> Result<&Rehearsal, Error> {
    site.rehearsal.as_deref().ok_or_else(|| {
        Error::Refused("this server is not a rehearsal: start it with --aws-limits or a `rehearsal` section".into())
    })
}
