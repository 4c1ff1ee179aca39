//! Connects a supervised member's stream to its JobSet's coordinator.

use std::sync::Arc;

use barrier_coordinator::Input;
use barrier_core::gang::{CommandState, MemberId, Report};
use barrier_kube::api::pod::Pod;
use tonic::Status;

use super::coordinator::{CoordinatorHandle, closed, status};
use crate::{
    clock,
    rpc::{
        join_streams::{JoinStream, Ticket},
        supervise::{OrderSender, Orders, Supervised},
    },
};

pub struct SupervisedMember {
    handle: Arc<CoordinatorHandle>,
    pod: Arc<Pod>,
    container: String,
    stream: OrderSender,
    /// Its gang and its place there, once a report has been taken.
    seat: Option<(usize, MemberId)>,
    /// That of its latest wait.
    ticket: Option<Ticket>,
}

impl SupervisedMember {
    pub fn new(handle: Arc<CoordinatorHandle>, pod: Arc<Pod>, container: String) -> (Self, Orders) {
        let stream = OrderSender::default();
        let orders = stream.subscribe();
        (Self { handle, pod, container, stream, seat: None, ticket: None }, orders)
    }
}

impl Supervised for SupervisedMember {
    fn report(&mut self, report: Report, _is_spare: bool) -> Result<Option<JoinStream>, Status> {
        let (waits, now) = (report.state == CommandState::Waiting, clock::now());
        let taken = self.handle.with(|state| {
            let (gang, member) = match self.seat {
                Some(seat) => seat,
                None => {
                    let (gang, member) =
                        state.coordinator.member_of(&self.pod, &self.container).map_err(status)?;
                    if state.orders[gang].open(member, &self.stream) {
                        state.coordinator.handle(Input::Disconnected { gang, member }, now);
                    }
                    *self.seat.insert((gang, member))
                }
            };
            if !state.orders[gang].holds(member, &self.stream) {
                return Ok(None);
            }
            self.stream.withdraw();
            self.ticket.take().map(|ticket| state.streams[gang].close(ticket));
            let joined = state.coordinator.report(&self.pod, &self.container, report, now).map_err(status)?;
            let (ticket, wait) = waits.then(|| state.open(joined)).unzip();
            self.ticket = ticket;
            Ok(wait)
        });
        taken.ok_or_else(closed)?
    }
}

impl Drop for SupervisedMember {
    fn drop(&mut self) {
        let Some((gang, member)) = self.seat else { return };
        self.handle.with(|state| {
            self.ticket.map(|ticket| state.streams[gang].close(ticket));
            if state.orders[gang].close(member, &self.stream) {
                state.coordinator.handle(Input::Disconnected { gang, member }, clock::now());
            }
        });
    }
}
