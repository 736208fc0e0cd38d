//! The Python callables that follow a fit.

use super::call::Host;
use crate::nmf::Observer;
use crate::runtime::Result;
use pyo3::prelude::*;

/// `progress(error)` and `permutation(length)`.
pub type Callbacks = (Option<Py<PyAny>>, Option<Py<PyAny>>);

pub struct Watcher<'a>(pub &'a Host, pub &'a Callbacks);

impl Observer for Watcher<'_> {
    fn iteration(&self, error: Option<f64>) -> Result<()> {
        let (progress, _) = self.1;
        progress
            .as_ref()
            .map_or(Ok(()), |progress| self.0.attach(|py| progress.call1(py, (error,)).map(drop)))
    }

    fn shuffles(&self) -> bool {
        self.1.1.is_some()
    }

    fn permutation(&self, length: usize) -> Result<Vec<usize>> {
        let (_, Some(permutation)) = self.1 else { return Ok((0..length).collect()) };
        let order: Vec<usize> = self.0.attach(|py| {
            permutation.call1(py, (length,))?.call_method0(py, "tolist")?.extract(py)
        })?;
        Ok(order.into_iter().filter(|&a| a < length).collect())
    }
}
