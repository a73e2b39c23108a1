//! Both ends of SCRAM (RFC 5802) as Kafka speaks it: no channel binding, and passwords as they are typed.

use std::num::NonZeroU32;

use aws_lc_rs::constant_time::verify_slices_are_equal;
use aws_lc_rs::{digest, hmac, pbkdf2};
use base64::prelude::{BASE64_STANDARD as BASE64, Engine};
use uuid::Uuid;

use crate::secret::Secret;

pub(super) const ITERATIONS: NonZeroU32 = NonZeroU32::new(4096).unwrap();
/// Kafka allows 16,384. A server that asks for far more could keep a client busy for long.
const MAX_ITERATIONS: u32 = 1 << 20;

#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::EnumString, strum::VariantNames, strum::IntoStaticStr)]
#[strum(ascii_case_insensitive)]
pub enum Mechanism {
    #[strum(serialize = "SCRAM-SHA-512")]
    ScramSha512,
    #[strum(serialize = "SCRAM-SHA-256")]
    ScramSha256,
    #[strum(serialize = "PLAIN")]
    Plain,
}

pub struct Keys {
    algorithm: hmac::Algorithm,
    client: hmac::Tag,
    server: hmac::Tag,
}

/// The server's end, once it has read the client's first message.
pub struct Challenge {
    pub user: String,
    header: String,
    nonce: String,
    client_first: String,
    server_first: String,
}

/// The client's end.
pub struct Attempt {
    mechanism: Mechanism,
    nonce: String,
    client_first: String,
}

impl Keys {
    pub(super) fn derive(mechanism: Mechanism, password: &Secret, salt: &[u8], iterations: NonZeroU32) -> Self {
        let (algorithm, stretching) = match mechanism {
            Mechanism::ScramSha512 => (hmac::HMAC_SHA512, pbkdf2::PBKDF2_HMAC_SHA512),
            _ => (hmac::HMAC_SHA256, pbkdf2::PBKDF2_HMAC_SHA256),
        };
        let mut salted = vec![0; algorithm.tag_len()];
        pbkdf2::derive(stretching, iterations, salt, password.expose().as_bytes(), &mut salted);
        let salted = hmac::Key::new(algorithm, &salted);
        Self { algorithm, client: hmac::sign(&salted, b"Client Key"), server: hmac::sign(&salted, b"Server Key") }
    }

    /// The client's proof and the server's last message, for an exchange that reads `transcript`.
    fn sign(&self, transcript: &str) -> (Vec<u8>, String) {
        let sign = |key: &[u8]| hmac::sign(&hmac::Key::new(self.algorithm, key), transcript.as_bytes());
        let signature = sign(digest::digest(self.algorithm.digest_algorithm(), self.client.as_ref()).as_ref());
        let proof = self.client.as_ref().iter().zip(signature.as_ref()).map(|(a, b)| a ^ b).collect();
        (proof, format!("v={}", BASE64.encode(sign(self.server.as_ref()))))
    }
}

impl Challenge {
    /// None if the message is malformed, or asks to act as somebody else. `salt_of` takes the user's name.
    pub fn new(message: &[u8], salt_of: impl FnOnce(&str) -> Vec<u8>) -> Option<Self> {
        let message = str::from_utf8(message).ok()?;
        let (acting_as, client_first) = message.strip_prefix("n,").or(message.strip_prefix("y,"))?.split_once(',')?;
        let mut fields = client_first.split(',');
        let (name, client_nonce) = (fields.next()?.strip_prefix("n=")?, fields.next()?.strip_prefix("r=")?);
        if !acting_as.is_empty() && acting_as.strip_prefix("a=") != Some(name) {
            return None;
        }
        let (user, nonce) =
            (name.replace("=2C", ",").replace("=3D", "="), format!("{client_nonce}{}", Uuid::new_v4().simple()));
        let server_first = format!("r={nonce},s={},i={ITERATIONS}", BASE64.encode(salt_of(&user)));
        let header = BASE64.encode(&message[..message.len() - client_first.len()]);
        Some(Self { user, header, nonce, client_first: client_first.into(), server_first })
    }

    pub fn message(&self) -> &str {
        &self.server_first
    }

    /// The server's last message, if the client's proves that it has the keys.
    pub fn verify(&self, message: &[u8], keys: &Keys) -> Option<String> {
        let (unproved, proof) = str::from_utf8(message).ok()?.rsplit_once(",p=")?;
        let mut fields = unproved.split(',');
        // librdkafka before 2.6.1 sends its own part of the nonce twice.
        if fields.next()?.strip_prefix("c=")? != self.header
            || !fields.next()?.strip_prefix("r=")?.ends_with(&self.nonce)
        {
            return None;
        }
        let (expected, last) = keys.sign(&format!("{},{},{unproved}", self.client_first, self.server_first));
        verify_slices_are_equal(&expected, &BASE64.decode(proof).ok()?).ok().map(|()| last)
    }
}

impl Attempt {
    pub fn new(mechanism: Mechanism, user: &str) -> Self {
        let nonce = Uuid::new_v4().simple().to_string();
        Self { mechanism, client_first: format!("n={},r={nonce}", user.replace('=', "=3D").replace(',', "=2C")), nonce }
    }

    pub fn first_message(&self) -> String {
        format!("n,,{}", self.client_first)
    }

    /// The client's last message, and what a server that knows the password will answer.
    pub fn respond(&self, server_first: &[u8], password: &Secret) -> Option<(String, String)> {
        let server_first = str::from_utf8(server_first).ok()?;
        let mut fields = server_first.split(',');
        let nonce = fields.next()?.strip_prefix("r=").filter(|nonce| nonce.starts_with(&self.nonce))?;
        let salt = BASE64.decode(fields.next()?.strip_prefix("s=")?).ok()?;
        let iterations =
            fields.next()?.strip_prefix("i=")?.parse().ok().filter(|n: &NonZeroU32| n.get() <= MAX_ITERATIONS)?;
        let unproved = format!("c=biws,r={nonce}");
        let keys = Keys::derive(self.mechanism, password, &salt, iterations);
        let (proof, expected) = keys.sign(&format!("{},{server_first},{unproved}", self.client_first));
        Some((format!("{unproved},p={}", BASE64.encode(proof)), expected))
    }
}
