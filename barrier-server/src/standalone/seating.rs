//! What becomes of a supervised process that calls a standalone gang: a member, a spare, or neither.

use std::time::Duration;

use barrier_core::Time;

/// How long the members of a round that an earlier server released have to find this one. They notice a dead
/// connection within 12 s.
pub const RETURN_WITHIN: Duration = Duration::from_secs(15);

/// The caller, by its first report.
#[derive(Clone, Copy)]
pub struct Applicant {
    /// Some process of its command may be alive.
    pub may_run: bool,
    /// It has been released before.
    pub has_run: bool,
    pub is_spare: bool,
}

/// The gang, as far as it bears on one applicant.
#[derive(Clone, Copy)]
pub struct Vacancy {
    pub seat: Seat,
    pub state: State,
    pub origin: Origin,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Seat {
    /// The gang knows this very process.
    Own,
    /// Another process with the applicant's ID holds it, and waits or has lost its connection.
    Yielding,
    Free,
    Taken,
}

#[derive(Clone, Copy, PartialEq)]
pub enum State {
    Waiting,
    Running,
    Finished,
}

/// Who released the gang's last round.
#[derive(Clone, Copy, PartialEq)]
pub enum Origin {
    /// Nobody, as far as its members have said.
    Unknown,
    /// A member came from an earlier server at this time. Those that have not come yet may still run.
    EarlierServer(Time),
    ThisServer,
}

#[derive(Debug, PartialEq)]
pub enum Verdict {
    Member,
    Spare,
    /// Another process has its seat. The next round waits for its command all the same.
    Displaced,
    /// It is to call again, for this reason.
    Later(&'static str),
}

pub fn decide(applicant: Applicant, Vacancy { seat, state, origin }: Vacancy, now: Time) -> Verdict {
    if applicant.may_run {
        return if matches!(seat, Seat::Own | Seat::Free) { Verdict::Member } else { Verdict::Displaced };
    }
    let are_members_due = matches!(origin, Origin::EarlierServer(since) if now < since + RETURN_WITHIN);
    match (seat, state) {
        (Seat::Own, _) => Verdict::Member,
        (_, State::Finished) if applicant.is_spare || applicant.has_run => Verdict::Spare,
        (_, State::Finished) => Verdict::Later("the last gang of this name is ending"),
        (Seat::Taken, _) => Verdict::Spare,
        _ if applicant.is_spare
            && (are_members_due || state == State::Running || origin == Origin::Unknown) =>
        {
            Verdict::Spare
        }
        _ if are_members_due && !applicant.has_run => {
            Verdict::Later("the server has restarted, and the gang's members may still come back")
        }
        // Any other loss would have stopped the gang, so this seat's command has succeeded.
        (Seat::Free, State::Running) if origin == Origin::ThisServer => Verdict::Spare,
        _ => Verdict::Member,
    }
}
