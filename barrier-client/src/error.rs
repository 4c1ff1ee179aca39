use std::net::SocketAddr;

use barrier_core::text::printable;
use tonic::{Code, Status};

/// Why a wait ended without a release. It shows as one line that is safe to print.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    kind: ErrorKind,
    message: String,
    /// Where to try next.
    pub(crate) leader: Option<SocketAddr>,
}

/// What to do about an [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// An argument is wrong.
    Invalid,
    /// The members disagree on the gang's size, or another member of the pod has failed for good.
    Disagreement,
    /// No coordinator answered.
    Unreachable,
    /// Another process took the seat, or the round was called off.
    Aborted,
    /// The round or the meeting took too long. The message names who is missing.
    TimedOut,
    /// The token is missing or not valid.
    Unauthenticated,
    /// The token is valid, but not for this gang.
    Forbidden,
    /// A rank that a named barrier needs is gone. The message names it.
    Broken,
}

impl Error {
    /// Escapes and shortens `message`.
    pub fn new(kind: ErrorKind, message: impl AsRef<str>) -> Self {
        Self { kind, message: printable(message.as_ref(), 1000), leader: None }
    }

    /// What kind of error it is.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    pub(crate) fn invalid(message: impl ToString) -> Self {
        Self::new(ErrorKind::Invalid, message.to_string())
    }

    /// The innermost cause is the one that says something, such as "Connection refused".
    pub(crate) fn unreachable(what: &str, error: &dyn std::error::Error) -> Self {
        let cause = std::iter::successors(Some(error), |error| error.source()).last().unwrap_or(error);
        Self::new(ErrorKind::Unreachable, format!("{what}: {cause}"))
    }
}

impl From<Status> for Error {
    fn from(status: Status) -> Self {
        if let Some(transport) = std::error::Error::source(&status) {
            return Self::unreachable("lost the connection to the coordinator", transport);
        }
        let kind = match status.code() {
            Code::InvalidArgument => ErrorKind::Invalid,
            Code::FailedPrecondition => ErrorKind::Disagreement,
            Code::Aborted => ErrorKind::Aborted,
            Code::DeadlineExceeded => ErrorKind::TimedOut,
            Code::Unauthenticated => ErrorKind::Unauthenticated,
            Code::PermissionDenied => ErrorKind::Forbidden,
            _ => ErrorKind::Unreachable,
        };
        let leader = status
            .metadata()
            .get(barrier_proto::LEADER_KEY)
            .and_then(|address| address.to_str().ok()?.parse().ok());
        Self { leader, ..Self::new(kind, status.message()) }
    }
}
