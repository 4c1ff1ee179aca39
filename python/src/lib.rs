//! `jobset_barrier._native`: the Rust client behind blocking calls that free the GIL.

mod driver;

use std::{os::fd::RawFd, time::Duration};

use barrier_client::{Barrier, Error, ErrorKind, variables};
use pyo3::{
    import_exception,
    prelude::*,
    types::{PyBytes, PyDict},
};

use crate::driver::Driver;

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
    driver: Driver,
}

#[pymethods]
impl Setup {
    #[new]
    fn new(py: Python<'_>, environment: variables::Variables) -> PyResult<Self> {
        Driver::start()?
            .run(py, barrier_client::Setup::from_variables(environment))?
            .map(Self)
            .map_err(exception)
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
        let driver = Driver::start()?;
        Ok(Rank { rank: py.detach(|| driver.spawning(|| self.0.connect())).map_err(exception)?, driver })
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
        Ok(PyBytes::new(py, &self.driver.run(py, self.rank.wait(barrier))?.map_err(exception)?))
    }

    fn descriptor(&self) -> Option<RawFd> {
        self.rank.descriptor()
    }

    /// Keeps it from ever being dropped.
    fn abandon(this: Py<Self>) {
        std::mem::forget(this);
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
