//! What goes into a [`Supervisor`](super::Supervisor), and what comes out.

use std::time::Duration;

use crate::{
    Time,
    gang::{CommandState, Order},
};

#[derive(Clone, Copy, Debug)]
pub struct Settings {
    /// If false, the agent exits with its command.
    pub restarts: bool,
    /// A kubelet may stop the agent, and Kubernetes replaces it.
    pub is_in_pod: bool,
    /// After its command has failed or hung, the agent checks the node before it waits again.
    pub checks_node: bool,
    /// From SIGTERM to SIGKILL.
    pub termination_grace: Duration,
    /// The same after a crash or a hang, unless the order has its own.
    pub restart_grace: Option<Duration>,
    pub progress_timeout: Option<Duration>,
    /// How long to try for a coordinator. After a command has ended, a minute is the most.
    pub timeout: Option<Duration>,
}

/// A signal that may ask a container to end. An image can name any of these as its stop signal.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StopSignal {
    Interrupt = 2,
    Quit = 3,
    Terminate = 15,
}

#[derive(Clone, Debug)]
pub enum Input {
    /// Start the command of this round. Like an order, pass it on only if it is for the present nonce.
    Released(u64),
    Order(Order),
    Link(Link),
    Signal(StopSignal),
    /// A process of the command failed with this code, at this time. It comes before the command's end.
    WorkerFailed(u8, Time),
    /// With its code, as a shell gives it. Its descendants may live on.
    CommandEnded(u8),
    /// The command and all its descendants.
    ProcessesGone,
    /// The agent may not signal one of the processes.
    KillRefused,
    /// The answer to [`Action::Check`], whatever its result.
    Checked,
    /// When the command last showed progress.
    Progress(Time),
    /// An operator has let the pod go on without a coordinator.
    Bypass,
    Tick,
}

/// What has become of the stream to the coordinator.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Link {
    Opened,
    /// It has ended or could not be opened, and the next try may well succeed.
    Broken,
    /// A try to open it has failed that began after a stop signal.
    Unreachable,
    /// The member can never have a seat.
    Refused,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Action {
    /// Start the command for the release that was just passed in.
    Start,
    /// To the command alone.
    Signal(StopSignal),
    /// From now on, send SIGTERM to the processes that the command has left, from the top down.
    TerminateDescendants,
    /// From now on, send SIGKILL to every process.
    Kill,
    /// Run the preflight check.
    Check,
    Log(String),
    /// Become the command, with no coordinator.
    Exec,
    /// `code` is `None` if the link's last error is to give it.
    Exit {
        cause: ExitCause,
        code: Option<u8>,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ExitCause {
    /// The command has ended, and is not to run here again.
    Ended,
    /// This signal came while no command ran.
    Signalled(StopSignal),
    Unkillable,
    /// For this long.
    OutOfReach(Duration),
    Refused,
}

/// All that the coordinator has to know. A later one replaces it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Status {
    /// New for each wait, and kept while the command of that wait runs.
    pub nonce: u64,
    /// That of the latest command, or 0.
    pub round: u64,
    pub state: CommandState,
    /// How and when that command ended, if nobody had asked it to.
    pub exit: Option<(u8, Time)>,
    /// How and when its first worker failed, if that was before any order or signal, and the command has not succeeded.
    pub failed_worker: Option<(u8, Time)>,
    /// The agent sent SIGKILL in that round.
    pub was_killed: bool,
    /// The last coordinator had a full gang, and kept this member for a seat that becomes free.
    pub is_spare: bool,
}
