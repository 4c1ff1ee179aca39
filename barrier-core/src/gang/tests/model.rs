//! Random histories, judged by a plain model of what the processes are really doing.

use proptest::prelude::*;

use super::*;
use crate::testing::seeded;

#[derive(Clone, Copy, Debug)]
enum Step {
    Connect(usize),
    Disconnect(usize),
    RestartContainer(usize),
    ReplacePod(usize),
    Decide,
    Store,
    RestartCoordinator,
}

fn step() -> impl Strategy<Value = Step> {
    let seat = || 0..9_usize;
    prop_oneof![
        12 => seat().prop_map(Step::Connect),
        1 => seat().prop_map(Step::Disconnect),
        1 => seat().prop_map(Step::RestartContainer),
        1 => seat().prop_map(Step::ReplacePod),
        4 => Just(Step::Decide),
        3 => Just(Step::Store),
        1 => Just(Step::RestartCoordinator),
    ]
}

struct Process {
    pod: Pod,
    life: u32,
    connected: bool,
    running: bool,
    /// A stored round includes it.
    owed: bool,
}

struct World {
    fresh: Gang,
    gang: Gang,
    processes: Vec<Process>,
    stored: Vec<u8>,
    /// The write under way, and the lives that it releases.
    writing: Option<(Vec<u8>, Vec<Option<u32>>)>,
}

impl World {
    fn new(widths: &[u32]) -> Self {
        let slices = widths.iter().copied().enumerate();
        let fresh = Gang::new(slices.clone().map(|(slice, width)| spec(slice, width)));
        let pods = slices.flat_map(|(slice, width)| (0..width).map(move |index| pod(slice, index)));
        let processes =
            pods.map(|pod| Process { pod, life: 0, connected: false, running: false, owed: false }).collect();
        let mut world =
            Self { gang: fresh.clone(), stored: record::encode([&fresh]), fresh, processes, writing: None };
        world.take(Step::RestartCoordinator);
        world
    }

    fn take(&mut self, step: Step) {
        let seats = self.processes.len();
        match step {
            Step::Connect(seat) => self.connect(seat % seats),
            Step::Disconnect(seat) => self.disconnect(seat % seats),
            Step::RestartContainer(seat) => self.restart(seat % seats),
            Step::ReplacePod(seat) => {
                let process = &mut self.processes[seat % seats];
                process.pod.delete(&mut self.gang);
                process.pod = process.pod.successor();
                self.restart(seat % seats);
            }
            Step::Decide => self.decide(),
            Step::Store => self.store(),
            Step::RestartCoordinator => {
                self.writing = None;
                self.gang =
                    record::restore(std::slice::from_ref(&self.fresh), &self.stored).unwrap().remove(0);
                self.gang
                    .retain_pods(|id| self.processes.iter().any(|process| process.pod.member().pod == id));
                for process in &mut self.processes {
                    process.connected = false;
                    process
                        .pod
                        .show(&mut self.gang, if process.running { Life::Running } else { Life::Pending });
                }
            }
        }
    }

    fn connect(&mut self, seat: usize) {
        let process = &mut self.processes[seat];
        if process.running {
            return;
        }
        process.connected = true;
        match process.pod.arrive_as(&mut self.gang, &process.life.to_string()) {
            Arrival::Released(assignment) => self.run(seat, &assignment),
            Arrival::Waiting => {
                assert!(!process.owed || self.writing.is_some(), "a released member was held again")
            }
            Arrival::NoSeat => panic!("a present pod was refused"),
        }
    }

    fn disconnect(&mut self, seat: usize) {
        self.processes[seat].connected = false;
        self.gang.leave(self.processes[seat].pod.member());
    }

    fn restart(&mut self, seat: usize) {
        self.disconnect(seat);
        let process = &mut self.processes[seat];
        (process.life, process.running, process.owed) = (process.life + 1, false, false);
        process.pod.show(&mut self.gang, Life::Pending);
    }

    fn decide(&mut self) {
        let full = self.processes.iter().all(|process| process.connected || process.running);
        let due = full && self.writing.is_none() && self.processes.iter().any(|process| process.connected);
        assert_eq!(self.gang.decide(NOW).is_some(), due);
        if due {
            let lives =
                self.processes.iter().map(|process| process.connected.then_some(process.life)).collect();
            self.writing = Some((record::encode([&self.gang]), lives));
        }
    }

    fn store(&mut self) {
        let Some((bytes, lives)) = self.writing.take() else { return };
        self.stored = bytes;
        for (process, life) in self.processes.iter_mut().zip(lives) {
            process.owed |= life == Some(process.life);
        }
        for (member, assignment) in self.gang.stored() {
            if let Some(seat) =
                self.processes.iter().position(|process| process.pod.member() == member && process.connected)
            {
                self.run(seat, &assignment);
            }
        }
    }

    fn run(&mut self, seat: usize, assignment: &Assignment) {
        assert_eq!((assignment.rank as usize, assignment.size as usize), (seat, self.processes.len()));
        let process = &mut self.processes[seat];
        assert!(process.owed, "a member was released outside of any stored round");
        (process.running, process.connected) = (true, false);
        process.pod.show(&mut self.gang, Life::Running);
    }
}

proptest! {
    #![proptest_config(seeded(1000))]

    #[test]
    fn a_round_releases_exactly_when_full_and_then_reaches_everyone(
        widths in prop::collection::vec(1..=3_u32, 1..=3),
        steps in prop::collection::vec(step(), 0..120),
    ) {
        let mut world = World::new(&widths);
        steps.into_iter().for_each(|step| world.take(step));

        world.store();
        (0..world.processes.len()).for_each(|seat| world.connect(seat));
        world.decide();
        world.store();
        prop_assert!(world.processes.iter().all(|process| process.running));
    }
}
