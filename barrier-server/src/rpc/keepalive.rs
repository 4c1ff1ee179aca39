//! A timer under which hyper pings only a peer that has been silent.
//!
//! Hyper takes no notice of a peer's own pings, so both ends would ping, and that is most of what an idle server does.

use std::{
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
    time::{Duration, Instant},
};

use hyper::rt::{Sleep, Timer};
use parking_lot::Mutex;

/// A member that falls silent is pinged after this long, and uncounted after twice this. Agents ping sooner.
pub const KEEPALIVE: Duration = Duration::from_secs(8);

/// One connection's only alarm, which is only ever put off.
#[derive(Clone)]
pub struct Silence(Arc<Mutex<Pin<Box<tokio::time::Sleep>>>>);

impl Silence {
    pub fn new() -> Self {
        Self(Arc::new(Mutex::new(Box::pin(tokio::time::sleep(KEEPALIVE)))))
    }

    /// Call it when bytes have come from the peer.
    pub fn end(&self) {
        self.put_off(Instant::now() + KEEPALIVE);
    }

    fn put_off(&self, deadline: Instant) {
        let mut alarm = self.0.lock();
        if alarm.deadline() < deadline.into() {
            alarm.as_mut().reset(deadline.into());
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
        self.0.lock().as_mut().poll(context)
    }
}
