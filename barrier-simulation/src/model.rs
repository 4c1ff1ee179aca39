//! The types that the models share.

use barrier_core::{Time, gang::Assignment};

/// In seconds.
pub const YIELD_AFTER: u64 = 20;

/// What the server's or the agent's side does wrong on purpose, to show that the simulation would find it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mistake {
    ReleaseBeforeTheWrite,
    CountADeadMember,
    WriteWithoutFencing,
    ReleaseBeforeAllHaveStopped,
    KillAtOnce,
    /// The calls that replace a pod whose agent waits are lost.
    NeverReplace,
    ExitWithTheCommandsCode,
}

/// One life of one container.
pub type Nonce = u64;

#[derive(Clone, Debug, PartialEq)]
pub enum State {
    /// The agent tries to join, from this time on.
    Connecting(Time),
    /// On the stream of this number.
    Waiting(u64),
    Running(Assignment),
}

/// The promise that was broken, and how.
pub type Broken = String;

/// An unschedulable pod.
pub struct Pending {
    /// The pods that must share a pool with it have the same, and no others may be there.
    pub slice: Option<String>,
    pub pools: Vec<&'static str>,
    pub cpus: u32,
}
