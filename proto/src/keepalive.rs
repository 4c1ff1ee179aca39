//! How each end of a connection finds that the other is gone.
//!
//! Pings are most of what an idle server does. So it sends them itself, many at a time, which costs far less than
//! waking for each member's. A member takes them as a sign of life, and pings only if they stay away.

use std::{
    pin::Pin,
    sync::{Arc, LazyLock},
    task::{Context, Poll},
    time::{Duration, Instant},
};

use hyper::rt::{Sleep, Timer};
use parking_lot::Mutex;
use tokio::io::AsyncRead;
use tokio_util::io::InspectReader;

pub struct Keepalive {
    /// A peer that has been silent for this long is pinged.
    pub interval: Duration,
    /// And has this long to answer.
    pub timeout: Duration,
}

pub const SERVER: Keepalive = Keepalive { interval: Duration::from_secs(8), timeout: Duration::from_secs(8) };
/// Together, a little longer than it takes to elect a new leader.
pub const MEMBER: Keepalive =
    Keepalive { interval: Duration::from_millis(8500), timeout: Duration::from_millis(3500) };

const TICK: Duration = Duration::from_millis(200);

/// The last tick that is not after `time`. What is due at one tick shares a thread's wake-up and its warm caches.
pub fn on_tick(time: Instant) -> Instant {
    static FIRST: LazyLock<Instant> = LazyLock::new(Instant::now);
    let past = time.saturating_duration_since(*FIRST).as_nanos() % TICK.as_nanos();
    time - Duration::from_nanos(past as u64)
}

/// A timer for hyper, which by itself takes no notice of a peer's pings, so that both ends would ping. It is one
/// connection's only alarm, and is only ever put off.
#[derive(Clone)]
pub struct Silence {
    alarm: Arc<Mutex<Pin<Box<tokio::time::Sleep>>>>,
}

impl Silence {
    /// Also returns the stream, which now puts the alarm off whenever bytes come from the peer.
    pub fn of<S: AsyncRead>(
        stream: S,
        keepalive: &'static Keepalive,
    ) -> (Self, InspectReader<S, impl FnMut(&[u8])>) {
        let alarm = tokio::time::sleep_until(on_tick(Instant::now() + keepalive.interval).into());
        let silence = Self { alarm: Arc::new(Mutex::new(Box::pin(alarm))) };
        let timer = silence.clone();
        let hear = move |bytes: &[u8]| {
            if !bytes.is_empty() {
                silence.put_off(Instant::now() + keepalive.interval);
            }
        };
        (timer, InspectReader::new(stream, hear))
    }

    fn put_off(&self, deadline: Instant) {
        let (mut alarm, deadline) = (self.alarm.lock(), on_tick(deadline).into());
        if alarm.deadline() < deadline {
            alarm.as_mut().reset(deadline);
        }
    }
}

impl Timer for Silence {
    fn sleep(&self, duration: Duration) -> Pin<Box<dyn Sleep>> {
        self.sleep_until(Instant::now() + duration)
    }

    fn sleep_until(&self, deadline: Instant) -> Pin<Box<dyn Sleep>> {
        self.put_off(deadline);
        Box::pin(self.clone())
    }
}

impl Sleep for Silence {}

impl Future for Silence {
    type Output = ();

    fn poll(self: Pin<&mut Self>, context: &mut Context) -> Poll<()> {
        self.alarm.lock().as_mut().poll(context)
    }
}
