//! Why a member gets no seat.

use std::borrow::Cow;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Refusal {
    pub kind: RefusalKind,
    pub message: Cow<'static, str>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RefusalKind {
    /// The member should try again.
    NotNow,
    NotAMember,
    Over,
    PodIsBroken,
}

pub const OVER: Refusal =
    Refusal { kind: RefusalKind::Over, message: Cow::Borrowed("this pod's attempt is over") };
pub const UNFIT: Refusal = Refusal {
    kind: RefusalKind::NotNow,
    message: Cow::Borrowed("this pod has failed its preflight check, and waits to be replaced"),
};
pub const BROKEN: Refusal = Refusal {
    kind: RefusalKind::PodIsBroken,
    message: Cow::Borrowed("another container of this pod has failed for good, so the pod must be replaced"),
};

impl Refusal {
    pub fn not_now(message: &'static str) -> Self {
        Self { kind: RefusalKind::NotNow, message: message.into() }
    }

    pub fn not_a_member(message: String) -> Self {
        Self { kind: RefusalKind::NotAMember, message: message.into() }
    }
}
