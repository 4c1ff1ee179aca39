//! Calls to the API server, each with a deadline and retried in the open.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use barrier_kube::retry::Failure;
use kube::{Client, Config, api::PatchParams, client::ClientBuilder};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, timeout};
use tower::util::{MapRequestLayer, MapResponseLayer};

use crate::metrics::METRICS;

pub const MANAGER: &str = "jobset-barrier";
const CALL_TIMEOUT: Duration = Duration::from_secs(15);
const LONGEST_RETRY: Duration = Duration::from_secs(4);
/// A longer `Retry-After` is cut to this, as members wait for some of the calls.
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(10);

/// The API server sheds load by client, so what it asks of one call holds for every retry.
static BUSY_UNTIL: Mutex<Option<Instant>> = Mutex::new(None);

#[derive(Debug, thiserror::Error)]
pub enum ApiError {
    #[error("{}", .0.message)]
    Refused(Box<kube::core::Status>),
    #[error("{0}")]
    Transport(Box<kube::Error>),
    /// The request may still have taken effect.
    #[error("the API server did not answer in time")]
    TimedOut,
}

impl ApiError {
    pub fn to_failure(&self) -> Failure {
        let code = match self {
            Self::Refused(status) => Some(status.code),
            // It is malformed, and was never sent.
            Self::Transport(error) if matches!(**error, kube::Error::BuildRequest(_)) => Some(400),
            Self::Transport(_) | Self::TimedOut => None,
        };
        Failure::from_status(code, &self.to_string())
    }

    pub fn has_code(&self, codes: &[u16]) -> bool {
        matches!(self, Self::Refused(status) if codes.contains(&status.code))
    }
}

pub async fn connect() -> anyhow::Result<Client> {
    let mut config = Config::infer().await?;
    // A silent retry of a compare-and-swap would hide what happened to the first try.
    config.default_retry = false;
    config.connect_timeout = Some(Duration::from_secs(5));
    let count_writes = MapRequestLayer::new(|request: hyper::Request<_>| {
        let is_trial = request.uri().query().is_some_and(|query| query.contains("dryRun="));
        if request.method() != hyper::Method::GET && !is_trial {
            METRICS.api_write(request.uri().path());
        }
        request
    });
    let builder = ClientBuilder::try_from(config)?.with_layer(&count_writes);
    Ok(builder.with_layer(&MapResponseLayer::new(note_retry_after)).build())
}

/// It is read here, as kube's errors do not keep the headers.
fn note_retry_after<B>(response: hyper::Response<B>) -> hyper::Response<B> {
    let header = response.headers().get(hyper::header::RETRY_AFTER);
    if let Some(seconds) = header.and_then(|header| header.to_str().ok()?.parse().ok()) {
        let mut until = BUSY_UNTIL.lock();
        *until = (*until).max(Some(Instant::now() + Duration::from_secs(seconds).min(LONGEST_RETRY_AFTER)));
    }
    response
}

/// What is left of the pause that the API server has asked for before a retry.
pub fn requested_pause() -> Duration {
    BUSY_UNTIL.lock().map_or(Duration::ZERO, |until| until.saturating_duration_since(Instant::now()))
}

pub async fn call<T>(request: impl Future<Output = kube::Result<T>>) -> Result<T, ApiError> {
    match timeout(CALL_TIMEOUT, request).await {
        Ok(Ok(response)) => Ok(response),
        Ok(Err(kube::Error::Api(status))) => Err(ApiError::Refused(status)),
        Ok(Err(error)) => Err(ApiError::Transport(Box::new(error))),
        Err(_) => Err(ApiError::TimedOut),
    }
}

/// Treats the refusals in `codes` as success, for a write whose object may have gone or changed.
pub async fn call_unless<T>(
    codes: &[u16],
    request: impl Future<Output = kube::Result<T>>,
) -> Result<(), ApiError> {
    match call(request).await {
        Err(error) if !error.has_code(codes) => Err(error),
        _ => Ok(()),
    }
}

pub fn patch_params() -> PatchParams {
    PatchParams { field_manager: Some(MANAGER.into()), ..PatchParams::default() }
}

/// Jittered pauses between tries of something that must be done.
pub struct Retry {
    what: String,
    delays: ExponentialBackoff,
}

impl Retry {
    pub fn new(what: impl Into<String>) -> Self {
        let delays = ExponentialBuilder::new()
            .with_min_delay(Duration::from_millis(100))
            .with_max_delay(LONGEST_RETRY);
        Self { what: what.into(), delays: delays.with_jitter().without_max_times().build() }
    }

    pub fn reset(&mut self) {
        *self = Self::new(std::mem::take(&mut self.what));
    }

    pub fn after(&mut self, error: impl std::fmt::Display) -> tokio::time::Sleep {
        METRICS.api_errors.inc();
        tracing::warn!(
            "cannot {}: {}; retrying",
            self.what,
            barrier_core::text::printable(&error.to_string(), 500)
        );
        sleep(self.delays.next().unwrap_or(LONGEST_RETRY) + requested_pause())
    }

    pub async fn until_done<T, E: std::fmt::Display, F: Future<Output = Result<T, E>>>(
        mut self,
        mut attempt: impl FnMut() -> F,
    ) -> T {
        loop {
            let pause = match attempt().await {
                Ok(done) => return done,
                Err(error) => self.after(error),
            };
            pause.await;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_retry_waits_as_long_as_the_api_server_asks_up_to_a_limit() {
        for (header, least) in [("soon", 0), ("7", 7), ("1", 0), ("18446744073709551615", 10)] {
            let asked = Instant::now();
            note_retry_after(
                hyper::Response::builder().status(429).header("Retry-After", header).body(()).unwrap(),
            );
            let due = Retry::new("list").after("too many requests").deadline();
            assert!(due >= asked + Duration::from_secs(least), "{header}");
            assert!(due < Instant::now() + Duration::from_secs(11), "{header}");
        }
    }
}
