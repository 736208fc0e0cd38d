//! The result of an NMF fit, on its way to Python.

use super::arrays::{Output, field, vector_field};
use crate::matrix::Factor;
use crate::nmf::Fit;
use crate::runtime::{Result, Workers};
use pyo3::prelude::*;

/// A factorization.
#[pyclass(frozen, get_all, module = "rankfold._rankfold")]
pub struct NmfFit {
    components: Py<PyAny>,
    /// Those of the first minimum that tied with this one, up to scale and order, or None.
    tied: Py<PyAny>,
    /// With a column for each batch, or None.
    backgrounds: Py<PyAny>,
    /// None if W is left to a transform.
    weights: Py<PyAny>,
    /// Whether each column of W is other than zero. Empty for a replayed solver.
    is_used: Vec<bool>,
    /// The sums of the first, second and fourth powers of each column of W, if it was solved.
    w_powers: Option<[Vec<f64>; 3]>,
    error: f64,
    curve: Py<PyAny>,
    iterations: usize,
    is_converged: bool,
    /// The means, the barriers and the springs of W's prior, if one was learnt.
    prior: Option<[Vec<f64>; 3]>,
    /// By which fits of the same X compare: the error, with the penalties or the prior.
    objective: f64,
}

/// A [`Fit`] that is ready to be handed over.
pub struct Ready {
    fit: Fit,
    components: Output,
    tied: Option<Output>,
    backgrounds: Option<Output>,
    weights: Option<Output>,
}

impl Ready {
    /// The components from `first_free` on are put in order of how much they explain.
    pub fn new(
        mut fit: Fit,
        first_free: Option<usize>,
        is_single: bool,
        workers: &Workers,
    ) -> Result<Self> {
        let order = first_free.map(|first| fit.order(first, workers)).transpose()?;
        let export =
            |factor: Factor<f64>| Output::of_columns(&factor, order.as_deref(), is_single, workers);
        let (components, weights) =
            (export(std::mem::take(&mut fit.components))?, fit.w.take().map(export).transpose()?);
        if let Some(order) = order {
            let of_prior = fit
                .prior
                .iter_mut()
                .flat_map(|prior| [&mut prior.means, &mut prior.barriers, &mut prior.springs]);
            let of_w = fit.w_powers.iter_mut().flatten().chain([&mut fit.w_lengths]);
            for values in of_prior.chain(of_w) {
                *values = order.iter().map(|&a| values[a]).collect();
            }
        }
        let tied = fit
            .tied
            .take()
            .filter(|_| weights.is_none())
            .map(|h| Output::of(&h, false, workers))
            .transpose()?;
        let backgrounds =
            fit.backgrounds.take().map(|own| Output::of(&own.0, is_single, workers)).transpose()?;
        Ok(Self { fit, components, tied, backgrounds, weights })
    }

    pub fn into_class(self, py: Python) -> PyResult<NmfFit> {
        let Fit { w_lengths, error, curve, iterations, is_converged, prior, objective, .. } =
            self.fit;
        Ok(NmfFit {
            components: field(py, self.components)?,
            tied: field(py, self.tied)?,
            backgrounds: field(py, self.backgrounds)?,
            weights: field(py, self.weights)?,
            is_used: w_lengths.iter().map(|&length| length > 0.0).collect(),
            w_powers: self.fit.w_powers,
            error,
            curve: vector_field(py, curve),
            iterations,
            is_converged,
            prior: prior.map(|prior| [prior.means, prior.barriers, prior.springs]),
            objective,
        })
    }
}
