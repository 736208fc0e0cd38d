//! Runs Rust without the GIL, while Ctrl-C and the errors of callbacks still get through.

use crate::runtime::record::{self, Step};
use crate::runtime::{Error, Result, Workers, ensure_room, lock};
use pyo3::exceptions::{PyMemoryError, PyValueError};
use pyo3::prelude::*;
use std::panic::Location;
use std::sync::Mutex;

impl From<Error> for PyErr {
    fn from(error: Error) -> Self {
        match error {
            Error::OutOfMemory { .. } | Error::MemoryLimit { .. } => {
                PyMemoryError::new_err(error.to_string())
            }
            _ => PyValueError::new_err(error.to_string()),
        }
    }
}

/// The way back to Python from inside a call. It keeps the first exception, to raise it as itself.
#[derive(Default)]
pub struct Host(Mutex<Option<PyErr>>);

impl Host {
    pub fn attach<R>(&self, callback: impl FnOnce(Python) -> PyResult<R>) -> Result<R> {
        Python::attach(callback).map_err(|error| {
            lock(&self.0).get_or_insert(error);
            Error::Interrupted
        })
    }
}

/// Runs `job` on the calling thread, with up to `threads - 1` others to help.
#[track_caller]
pub fn call<R: Send>(
    py: Python,
    threads: usize,
    job: impl FnOnce(&Workers, &Host) -> Result<R> + Send,
) -> PyResult<R> {
    record::note(Step::Call);
    ensure_room(0.0)?;
    let host = Host::default();
    #[allow(clippy::redundant_closure_for_method_calls)]
    let poll = || host.attach(|py: Python| py.check_signals()).is_err();
    let outcome = py.detach(|| job(&Workers::new(threads, Some(&poll)), &host));
    record::note(Step::Return);
    let raised = lock(&host.0).take();
    raised.map_or_else(|| Ok(outcome?), Err)
}

/// Starts or stops the record of forks and joins. Gives the step, place and time of its events.
#[pyfunction]
pub fn keep_record(is_kept: bool) -> Vec<(u8, String, f64)> {
    let events = record::keep(is_kept).into_iter();
    let name = |place: &Location| format!("{}:{}", place.file(), place.line());
    events.map(|event| (event.step as u8, name(event.place), event.seconds)).collect()
}
