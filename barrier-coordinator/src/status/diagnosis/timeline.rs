//! The course of a round. The last status is its only memory, so a new leader carries it on.

use barrier_core::Time;
use barrier_kube::api::{
    barrier::{GangStatus, Phase, Timeline},
    cause::{Cause, Milestone},
    time::to_api_micro,
};

/// What holds at this moment.
pub struct Moment<'a> {
    pub now: Time,
    /// Agents have had time to find this coordinator.
    pub is_settled: bool,
    pub held_accelerators: i64,
    pub last_to_arrive: &'a str,
}

/// Gives `gang` its timeline and milestones. They change only when its counts or its phase do.
pub fn carry_on(gang: &mut GangStatus, before: Option<&GangStatus>, moment: &Moment) {
    let is_open = gang.is_open();
    // A round that ends with no release of its own, as under `rejoin: free`, gives its number back.
    let is_same_round =
        |before: &GangStatus| before.round == gang.round || (!is_open && before.round > gang.round);
    let now = to_api_micro(moment.now);
    let earlier = before.filter(|before| is_same_round(before) && before.slices.len() == gang.slices.len());
    let earlier = earlier.and_then(|before| Some((before, before.timeline.as_ref()?)));
    let mut timeline = match earlier {
        _ if gang.phase == Phase::Suspended => return,
        // The time that the last round's commands take to stop is that round's.
        _ if is_open && gang.missing.iter().any(|missing| missing.cause == Cause::Stopping.name()) => return,
        Some((before, timeline)) if timeline.ended.is_none() || !is_open => {
            for (slice, before) in gang.slices.iter_mut().zip(&before.slices) {
                slice.milestones.clone_from(&before.milestones);
            }
            timeline.clone()
        }
        _ => Timeline {
            began: now.clone(),
            ended: None,
            last_to_arrive: String::new(),
            held_accelerators: 0,
            accelerator_milliseconds: 0,
            counted_at: now.clone(),
        },
    };
    if timeline.ended.is_none() {
        let elapsed = timeline.length(&now);
        for slice in &mut gang.slices {
            let reached = slice.missing.keys().filter_map(|cause| Cause::named(cause)).map(Cause::milestone);
            let milestone = reached.min().unwrap_or(Milestone::Held);
            // Pods that are only reconnecting have been held all along.
            let is_reconnecting =
                !moment.is_settled || slice.missing.keys().eq([&Cause::ConnectionLost.name()]);
            if milestone != Milestone::Pulling
                || !is_reconnecting
                || slice.milestones.len() < milestone as usize
            {
                slice.milestones.resize(milestone as usize, elapsed);
            }
        }
        let held = if is_open { moment.held_accelerators } else { 0 };
        if held != timeline.held_accelerators {
            timeline.accelerator_milliseconds = timeline.accelerator_milliseconds_at(&now);
            (timeline.held_accelerators, timeline.counted_at) = (held, now.clone());
        }
        if !is_open {
            (timeline.ended, timeline.last_to_arrive) = (Some(now), moment.last_to_arrive.into());
        }
    }
    gang.timeline = Some(timeline);
}
