//! `jobset_barrier._native`: the Rust client behind blocking calls that free the GIL.

use std::{os::fd::RawFd, pin::pin, time::Duration};

use barrier_client::{Barrier, Error, ErrorKind, variables};
use pyo3::{
    import_exception,
    prelude::*,
    types::{PyBytes, PyDict},
};
use tokio::{runtime::Runtime, time::timeout};

/// How soon a wait notices Ctrl-C.
const SIGNAL_CHECK: Duration = Duration::from_millis(50);

import_exception!(jobset_barrier._errors, BarrierError);
import_exception!(jobset_barrier._errors, BarrierTimeoutError);
import_exception!(jobset_barrier._errors, BrokenBarrierError);
import_exception!(jobset_barrier._errors, ConfigurationError);
import_exception!(jobset_barrier._errors, UnreachableError);

#[pyclass(frozen)]
struct Setup(barrier_client::Setup);

#[pyclass(frozen)]
struct Rank {
    rank: barrier_client::Rank,
    background: Background,
}

/// A thread that answers keepalives while Python computes.
struct Background(Option<Runtime>);

#[pymethods]
impl Setup {
    #[new]
    fn new(py: Python<'_>, environment: variables::Variables) -> PyResult<Self> {
        Background::start()?.run(py, barrier_client::Setup::from_variables(environment)).map(Self)
    }

    fn info<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        let (info, fields) = (self.0.info(), PyDict::new(py));
        let seat = &info.seat;
        for (name, number) in [
            ("rank", info.rank),
            ("size", info.size),
            ("local_rank", info.local_rank.into()),
            ("local_size", info.local_size.into()),
            ("seat", seat.rank.into()),
            ("seats", seat.size.into()),
            ("slice", seat.slice.into()),
            ("slices", seat.slices.into()),
            ("round", seat.round),
        ] {
            fields.set_item(name, number)?;
        }
        fields.set_item("leader", &seat.leader_addr)?;
        fields.set_item("rank0_address", variables::rank0_address(seat))?;
        Ok(fields)
    }

    fn variables(&self) -> Vec<(&'static str, String)> {
        variables::of(&self.0.info().seat)
    }

    fn connect(&self, py: Python<'_>) -> PyResult<Rank> {
        let background = Background::start()?;
        Ok(Rank { rank: background.run(py, async { self.0.connect() })?, background })
    }
}

#[pymethods]
impl Rank {
    fn wait<'py>(
        &self,
        py: Python<'py>,
        name: &str,
        in_slice: bool,
        value: &[u8],
        seconds: Option<f64>,
    ) -> PyResult<Bound<'py, PyBytes>> {
        let mut barrier = Barrier::named(name).value(value);
        if in_slice {
            barrier = barrier.in_slice();
        }
        if let Some(seconds) = seconds {
            barrier = barrier.timeout(Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX));
        }
        Ok(PyBytes::new(py, &self.background.run(py, self.rank.wait(barrier))?))
    }

    fn descriptor(&self) -> Option<RawFd> {
        self.rank.descriptor()
    }

    /// Keeps it from ever being dropped.
    fn abandon(this: Py<Self>) {
        std::mem::forget(this);
    }
}

impl Background {
    fn start() -> PyResult<Self> {
        let mut builder = tokio::runtime::Builder::new_multi_thread();
        Ok(Self(Some(builder.worker_threads(1).thread_name("jobset-barrier").enable_all().build()?)))
    }

    fn run<T: Send>(
        &self,
        py: Python<'_>,
        work: impl Future<Output = Result<T, Error>> + Send,
    ) -> PyResult<T> {
        let runtime = self.0.as_ref().ok_or_else(|| BarrierError::new_err("it is closed"))?;
        let mut work = pin!(work);
        loop {
            match py.detach(|| runtime.block_on(async { timeout(SIGNAL_CHECK, &mut work).await })) {
                Ok(result) => return result.map_err(exception),
                Err(_) => py.check_signals()?,
            }
        }
    }
}

impl Drop for Background {
    /// A name look-up that hangs must not hold up Python.
    fn drop(&mut self) {
        if let Some(runtime) = self.0.take() {
            runtime.shutdown_background();
        }
    }
}

fn exception(error: Error) -> PyErr {
    let message = error.to_string();
    match error.kind() {
        ErrorKind::TimedOut => BarrierTimeoutError::new_err(message),
        ErrorKind::Broken | ErrorKind::Aborted => BrokenBarrierError::new_err(message),
        ErrorKind::Unreachable => UnreachableError::new_err(message),
        _ => ConfigurationError::new_err(message),
    }
}

#[pymodule]
mod _native {
    #[pymodule_export]
    use super::{Rank, Setup};
}
