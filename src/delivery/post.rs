//! One POST to a destination or a function.

use std::sync::LazyLock;
use std::time::Duration;

use reqwest::{Client, RequestBuilder, StatusCode, Url, header, redirect};
use serde_json::Value;

use super::record::excerpt;
use crate::error::{Error, Result};

/// As long as Firehose and Lambda wait.
pub const DESTINATION_TIMEOUT: Duration = Duration::from_secs(180);
pub const FUNCTION_TIMEOUT: Duration = Duration::from_secs(900);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_REPLY_BYTES: usize = 32 << 20;

pub struct Answer {
    pub status: StatusCode,
    /// Null unless the body is JSON.
    pub body: Value,
    has_error_header: bool,
    text: String,
}

pub fn request(url: &Url, timeout: Duration) -> Result<RequestBuilder> {
    // A redirect could lead away from the hosts that the config allows.
    static CLIENT: LazyLock<reqwest::Result<Client>> =
        LazyLock::new(|| Client::builder().redirect(redirect::Policy::none()).connect_timeout(CONNECT_TIMEOUT).build());
    let client = CLIENT.as_ref().map_err(|error| Error::Failed(crate::aws::causes(error)))?;
    Ok(client.post(url.clone()).timeout(timeout))
}

pub async fn call_function(url: &Url, event: &Value) -> Result<Answer> {
    send(with_json(request(url, FUNCTION_TIMEOUT)?, event)).await
}

pub fn with_json(request: RequestBuilder, body: &Value) -> RequestBuilder {
    request.header(header::CONTENT_TYPE, "application/json").body(body.to_string())
}

pub async fn send(request: RequestBuilder) -> Result<Answer> {
    // A URL's query may hold a key.
    let lost = |error: reqwest::Error| Error::Unavailable(crate::aws::causes(&error.without_url()));
    let (mut response, mut body) = (request.send().await.map_err(lost)?, Vec::new());
    while let Some(chunk) = response.chunk().await.map_err(lost)? {
        body.extend_from_slice(&chunk);
        if body.len() > MAX_REPLY_BYTES {
            return Err(Error::Failed(format!("the reply is larger than {} MiB", MAX_REPLY_BYTES >> 20)));
        }
    }
    Ok(Answer {
        status: response.status(),
        has_error_header: response.headers().contains_key("x-amz-function-error"),
        text: excerpt(&String::from_utf8_lossy(&body[..body.len().min(1000)])),
        body: serde_json::from_slice(&body).unwrap_or_default(),
    })
}

impl Answer {
    /// Lambda, and its runtime emulator, answer 200 when the function has thrown.
    pub fn is_function_error(&self) -> bool {
        let is_of_error = |name: &String| {
            ["errorMessage", "errorType", "stackTrace", "trace", "requestId", "cause"].contains(&&**name)
        };
        let says_why = ["errorMessage", "errorType"]
            .iter()
            .any(|name| self.body[name].as_str().is_some_and(|text| !text.is_empty()));
        self.has_error_header
            || says_why && self.body.as_object().is_some_and(|members| members.keys().all(is_of_error))
    }

    /// Whether the refusal is about what was sent, so that sending it again will not help.
    pub fn blames_content(&self) -> bool {
        matches!(self.status.as_u16(), 400 | 413 | 422)
    }

    pub fn error(&self) -> Error {
        Error::Unavailable(format!("the reply was {}: {}", self.status, self.text.escape_debug()))
    }
}
