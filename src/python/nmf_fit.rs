//! The result of an NMF fit, on its way to Python.

use super::arrays::{Output, field, vector_field};
use crate::error::Result;
use crate::matrix::Factor;
use crate::nmf::{Fit, Learnt, Prior};
use crate::parallel::Workers;
use pyo3::prelude::*;

/// A factorization.
#[pyclass(frozen, get_all, module = "rankfold._rankfold")]
pub struct NmfFit {
    components: Py<PyAny>,
    /// None if W is left to a transform.
    weights: Py<PyAny>,
    /// Whether each column of W is other than zero. Empty for a replayed solver.
    is_used: Vec<bool>,
    error: f64,
    curve: Py<PyAny>,
    iterations: usize,
    is_converged: bool,
    /// The means, the barriers and the springs of W's prior, if one was learnt.
    prior: Option<[Vec<f64>; 3]>,
    /// By which fits of the same X compare: the error, unless a prior was learnt.
    objective: f64,
}

/// A [`Fit`] that is ready to be handed over.
pub struct Ready {
    fit: Fit,
    components: Output,
    weights: Option<Output>,
    prior: Option<Prior>,
    objective: f64,
}

impl Ready {
    /// The components from `first_free` on are put in order of how much they explain.
    pub fn new(
        fit: Fit,
        first_free: Option<usize>,
        is_single: bool,
        workers: &Workers,
    ) -> Result<Self> {
        Self::ordered(fit, None, first_free, is_single, workers)
    }

    /// As [`Self::new`], with the prior in the same order.
    pub fn learnt(
        Learnt { fit, prior, objective }: Learnt,
        first_free: Option<usize>,
        is_single: bool,
        workers: &Workers,
    ) -> Result<Self> {
        Ok(Self { objective, ..Self::ordered(fit, Some(prior), first_free, is_single, workers)? })
    }

    fn ordered(
        mut fit: Fit,
        mut prior: Option<Prior>,
        first_free: Option<usize>,
        is_single: bool,
        workers: &Workers,
    ) -> Result<Self> {
        let order = first_free.map(|first| fit.order(first, workers)).transpose()?;
        let export =
            |factor: Factor<f64>| Output::of_columns(&factor, order.as_deref(), is_single, workers);
        let (components, weights) = (
            export(std::mem::take(&mut fit.components))?,
            fit.weights.take().map(export).transpose()?,
        );
        if let Some(order) = order {
            let of_prior = prior
                .iter_mut()
                .flat_map(|prior| [&mut prior.means, &mut prior.barriers, &mut prior.springs]);
            for values in of_prior.chain([&mut fit.weight_lengths]) {
                *values = order.iter().map(|&a| values[a]).collect();
            }
        }
        Ok(Self { objective: fit.error, fit, components, weights, prior })
    }

    pub fn into_class(self, py: Python) -> PyResult<NmfFit> {
        let Fit { weight_lengths, error, curve, iterations, is_converged, .. } = self.fit;
        Ok(NmfFit {
            components: field(py, self.components)?,
            weights: field(py, self.weights)?,
            is_used: weight_lengths.iter().map(|&length| length > 0.0).collect(),
            error,
            curve: vector_field(py, curve),
            iterations,
            is_converged,
            prior: self.prior.map(|prior| [prior.means, prior.barriers, prior.springs]),
            objective: self.objective,
        })
    }
}
