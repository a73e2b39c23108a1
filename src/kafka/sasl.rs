//! One connection's SASL exchange: PLAIN, or SCRAM in two rounds.

use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::ResponseError as Code;
use tokio::time::sleep;

use super::Session;
use super::codes::{Outcome, Refusal};
use crate::access::scram::{Challenge, Mechanism};
use crate::error::{Error, Result};

/// It slows down guessing.
const FAILURE_DELAY: Duration = Duration::from_millis(100);

#[derive(Default)]
pub(super) struct Exchange {
    step: Step,
    /// After a v0 handshake the messages come bare, outside any request.
    is_bare: bool,
}

#[derive(Default)]
enum Step {
    #[default]
    Unbegun,
    Chosen(Mechanism),
    Challenged(Mechanism, Box<Challenge>),
    Over,
}

impl Session {
    /// PLAIN is offered only where nobody can listen in.
    pub(super) fn mechanisms(&self) -> impl Iterator<Item = Mechanism> {
        let (has_users, is_private) = (self.port.broker.access.has_users(), self.caller.read().is_private);
        let all = [Mechanism::ScramSha512, Mechanism::ScramSha256, Mechanism::Plain];
        all.into_iter().filter(move |&mechanism| has_users && (is_private || mechanism != Mechanism::Plain))
    }

    pub(super) fn choose(&self, name: &str, is_bare: bool) -> Outcome {
        let mut exchange = self.sasl.lock();
        if !matches!(exchange.step, Step::Unbegun) || !self.port.broker.access.has_users() {
            return Err(Code::IllegalSaslState.into());
        }
        let Some(mechanism) = self.mechanisms().find(|&mechanism| <&str>::from(mechanism) == name) else {
            self.caller.read().refuse("log in", format!("the mechanism '{name}' is not offered on this connection"));
            return Err(Code::UnsupportedSaslMechanism.into());
        };
        *exchange = Exchange { step: Step::Chosen(mechanism), is_bare };
        Ok(())
    }

    pub(super) fn expects_bare_message(&self) -> bool {
        let exchange = self.sasl.lock();
        exchange.is_bare && !matches!(exchange.step, Step::Over)
    }

    /// The server's next message. After a failure the connection takes no more requests.
    pub(super) async fn authenticate(&self, message: &[u8]) -> Outcome<Bytes> {
        let step = std::mem::replace(&mut self.sasl.lock().step, Step::Over);
        let outcome = match step {
            Step::Unbegun | Step::Over => {
                self.sasl.lock().step = step;
                return Err(Refusal::new(Code::IllegalSaslState, "no SASL exchange is under way"));
            }
            Step::Chosen(Mechanism::Plain) => self.log_in_plain(message).map(|()| String::new()),
            Step::Chosen(mechanism) => self.caller.read().challenge(message).map(|challenge| {
                let reply = challenge.message().to_owned();
                self.sasl.lock().step = Step::Challenged(mechanism, Box::new(challenge));
                reply
            }),
            Step::Challenged(mechanism, challenge) => self.caller.write().meet(&challenge, mechanism, message),
        };
        if outcome.is_err() {
            self.pipeline.refuse(Error::Conflict);
            sleep(FAILURE_DELAY).await;
        }
        outcome
            .map(Bytes::from)
            .map_err(|error| Refusal::new(Code::SaslAuthenticationFailed, format!("Authentication failed: {error}")))
    }

    fn log_in_plain(&self, message: &[u8]) -> Result<()> {
        let mut caller = self.caller.write();
        match str::from_utf8(message).unwrap_or_default().splitn(3, '\0').collect::<Vec<_>>()[..] {
            [acting_as, name, password] if acting_as.is_empty() || acting_as == name => {
                caller.log_in_with(name, password)
            }
            _ => Err(caller.refuse("log in", "the PLAIN message is malformed, or asks to act as another user".into())),
        }
    }
}
