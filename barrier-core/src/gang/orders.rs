//! What supervised members are told. Orders follow from the stored state and from each member's last report, so
//! any leader gives the same ones.

use std::{collections::BTreeSet, time::Duration};

use super::{CommandState, Gang, MemberId, Report, StopCause, commands::ExitHandling, run_state::RunState};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Order {
    /// Nothing is asked of the member. This carries the setting as it is now.
    Proceed { progress_timeout: Option<Duration> },
    /// Take the stacks of the command's processes, and report them under this id.
    Inspect(u64),
    /// End the command's processes, and arrive again.
    Stop {
        why: String,
        /// The cause is a crash or a hang. Only then does `restart_grace` replace the pod's own grace period.
        is_after_failure: bool,
        restart_grace: Option<Duration>,
    },
    /// As `Stop`, with SIGKILL at once, because a later round has been released.
    Kill,
    /// The member's pod is being deleted, and its kubelet will signal it.
    Deleted,
    /// Exit with the code that the command ended with, or with 0 if none has run.
    Exit,
    /// The gang has all its members, and this one is kept for a seat that becomes free.
    StandBy,
}

impl Gang {
    /// The orders that may be news. They wait while a decision is being stored.
    pub fn take_orders(&mut self) -> Vec<(MemberId, Order)> {
        if self.is_storing() {
            return Vec::new();
        }
        let mut due = std::mem::take(&mut self.supervision.due);
        let withholds = self.awaits_signal(&due) && !self.has_failed();
        if !withholds {
            due.append(&mut self.supervision.withheld);
        }
        let mut orders: Vec<_> =
            due.into_iter().filter_map(|member| Some((member, self.order_for(member)?))).collect();
        for (member, order) in &mut orders {
            if withholds && matches!(order, Order::Stop { .. }) {
                self.supervision.withheld.insert(*member);
                *order = self.proceed();
            }
        }
        orders
    }

    /// Whether the command of a pod that is being deleted still works on. `changed` may have come to do so.
    fn awaits_signal(&mut self, changed: &BTreeSet<MemberId>) -> bool {
        let this = &mut self.supervision;
        let is_at_work = |report: &Report| {
            report.exit.is_none() && matches!(report.state, CommandState::Running | CommandState::Silent(_))
        };
        let is_unsignalled = |member: &MemberId| {
            this.terminating.contains(&member.pod) && this.commands.get(*member).is_some_and(is_at_work)
        };
        this.unsignalled.extend(changed.iter().filter(|member| is_unsignalled(member)));
        while this.unsignalled.first().is_some_and(|first| !is_unsignalled(first)) {
            this.unsignalled.pop_first();
        }
        !this.unsignalled.is_empty()
    }

    fn proceed(&self) -> Order {
        Order::Proceed { progress_timeout: self.supervision.policy.progress_timeout }
    }

    pub(super) fn review_orders(&mut self) {
        self.supervision.due = self.supervision.commands.iter().map(|(member, _)| member).collect();
    }

    /// Whether the member is to exit, and not to take a seat again.
    pub(super) fn must_exit(&self, member: MemberId, report: &Report) -> bool {
        let is_current = self.is_released(member.slice) && report.round == self.supervision.round;
        match (&report.exit, self.state()) {
            (Some(exit), _) if exit.handling == ExitHandling::Fatal => true,
            // Any other exit could fail its Job before the JobSet has counted the success, and deleted the rest.
            (Some(exit), RunState::Finished) => self.is_released(member.slice) && exit.code == 0,
            // It replaces a member that was lost after its work was done.
            (None, RunState::Finished) => report.round == 0,
            (Some(exit), RunState::GivenUp) => is_current && exit.code != 0,
            _ => false,
        }
    }

    fn order_for(&self, member: MemberId) -> Option<Order> {
        let (this, report) = (&self.supervision, self.supervision.commands.get(member)?);
        let proceed = self.proceed();
        let (in_place, round) = (self.restarts_in_place(), report.round);
        Some(match report.state {
            _ if self.must_exit(member, report) => Order::Exit,
            CommandState::Waiting => this.policy.progress_timeout.map(|_| proceed)?,
            _ if in_place && round < this.round => Order::Kill,
            _ if this.terminating.contains(&member.pod) => Order::Deleted,
            _ if in_place && (self.is_stopped() || round <= this.stopped_round) => Order::Stop {
                why: Some(&*this.ending.reason)
                    .filter(|it| !it.is_empty())
                    .unwrap_or("the gang restarts")
                    .into(),
                is_after_failure: self.has_failed(),
                restart_grace: this.policy.restart_graces.get(member.slice).copied().flatten(),
            },
            _ => match this.ending.inquiry.as_ref().filter(|inquiry| inquiry.awaited.contains(&member)) {
                Some(inquiry) => Order::Inspect(inquiry.id),
                None => proceed,
            },
        })
    }

    /// It has been stopped by a crash or a hang, and the Job's policy does not say to ignore that.
    pub(super) fn has_failed(&self) -> bool {
        match self.state() {
            RunState::Stopped(StopCause::CommandFailed) => !self.supervision.ending.is_failure_ignored(),
            state => matches!(state, RunState::Stopped(StopCause::Silent | StopCause::Killed)),
        }
    }
}
