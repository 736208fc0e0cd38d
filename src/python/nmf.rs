//! The NMF solvers. Every H here is transposed: it has a row for each column of X.

use super::arrays::{Floats, FloatsView, Output, Vector, scaling};
use super::nmf_fit::{NmfFit, Ready};
use super::source::{PySource, PyStatistics};
use super::svd::sketch;
use super::unmixing::{Flags, mask_of};
use super::watcher::Watcher;
use crate::exec::Source;
use crate::exec::cpu::{Block, solve_w};
use crate::matrix::{Factor, Statistics};
use crate::model::{
    Constraint, Divergence, Loss, Missing, Model, Penalty, Prior, Scaling, Strengths, Terms, Volume,
};
use crate::nmf::{
    Fit, Init, Job, Limits, Method, Observer, Replay, change_of_squares, ensure_room_for_factors,
    fit, nndsvd, restarts,
};
use crate::passes::{SetW, TakeW, TotalLoss};
use crate::runtime::{Real, Result, expect_shape, steps};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use std::borrow::Cow::Borrowed;
use std::num::NonZeroUsize;

/// The frozen settings of a fit.
#[pyclass(frozen, module = "rankfold._rankfold")]
pub struct NmfSolver {
    /// None for the default solver.
    method: Option<Method>,
    loss: Loss,
    strengths: Strengths,
    limits: Limits,
    sums_to_one: bool,
    stays_at_ties: bool,
}

#[pymethods]
impl NmfSolver {
    /// `on_w` and `on_h` are each factor's L1 and L2 penalties, and `robust` is Huber's threshold.
    #[new]
    #[pyo3(signature = (*, solver, beta, missing, on_w, on_h, max_iter, tol, robust=None, sum_to_one=false, stays_at_ties=false))]
    #[allow(clippy::too_many_arguments)]
    fn new(
        solver: &str,
        beta: f64,
        missing: Option<&str>,
        on_w: (f64, f64),
        on_h: (f64, f64),
        max_iter: usize,
        tol: f64,
        robust: Option<f64>,
        sum_to_one: bool,
        stays_at_ties: bool,
    ) -> PyResult<Self> {
        let unknown = |name: &str| Err(PyValueError::new_err(format!("Unknown setting {name:?}.")));
        let method = match solver {
            "auto" => None,
            "cd" => Some(Method::CoordinateDescent),
            "mu" => Some(Method::Multiplicative),
            other => return unknown(other),
        };
        let missing = match missing {
            None => Missing::None,
            Some("nan") => Missing::Nan,
            Some("unstored") => Missing::Unstored,
            Some(other) => return unknown(other),
        };
        let limits = Limits::new(max_iter, tol);
        Ok(Self {
            method,
            loss: Loss {
                divergence: robust.map_or(Divergence::of(beta), Divergence::Huber),
                missing,
            },
            strengths: Strengths { on_w, on_h },
            limits,
            sums_to_one: sum_to_one,
            stays_at_ties,
        })
    }

    /// Factorizes `X * gain`, whose statistics are given, with `weight` the sum of the rows' weights.
    ///
    /// `init` is "nndsvd", "nndsvda", "spa", "random" or "custom", which takes `components` and perhaps
    /// `weights`. A replayed solver needs both. With `repeats`, which is how many repeats of a row
    /// a weight of 1 stands for, a prior is learnt. Each of the `seeds` gives a start, all but the
    /// first a random one. If it `sorts`, the free components come in order of size. `h_mask` is
    /// transposed, and `volume` is the strength and the softness of the penalty on the components' volume.
    #[pyo3(signature = (
        source, statistics, k, *, init, weight, seeds, sorts, gain=None, fixed=None, components=None,
        weights=None, progress=None, permutation=None, repeats=None, h_mask=None, volume=None
    ))]
    #[allow(clippy::too_many_arguments)]
    fn fit(
        &self,
        py: Python,
        source: &PySource,
        statistics: &PyStatistics,
        k: usize,
        init: &str,
        weight: f64,
        seeds: Vec<u64>,
        sorts: bool,
        gain: Option<Vector>,
        fixed: Option<Floats>,
        components: Option<Floats>,
        weights: Option<Floats>,
        progress: Option<Py<PyAny>>,
        permutation: Option<Py<PyAny>>,
        repeats: Option<f64>,
        h_mask: Option<Flags>,
        volume: Option<(f64, f64)>,
    ) -> PyResult<NmfFit> {
        let h_mask = mask_of("H_mask.T", h_mask, (source.shape.1, k))?;
        source.check_w_mask(k, self.sums_to_one)?;
        repeats.map(|repeats| self.check_prior(&[repeats])).transpose()?;
        expect_shape("The seeds", (seeds.len(), 1), (seeds.len().max(1), 1))?;
        let ((rows, columns), is_single) = (source.shape, source.is_single);
        let (scaling, callbacks) = (&scaling(None, gain, columns)?, (progress, permutation));
        let [fixed, h, w] = [&fixed, &components, &weights]
            .map(|array| array.as_ref().map(Floats::view).transpose());
        let (fixed, h, w) = (fixed?, h?, w?);
        let fixed_count = fixed.map_or(0, |fixed| fixed.shape().1);
        let most = if init.starts_with("nndsvd") || init == "spa" {
            rows.min(columns)
        } else {
            usize::MAX
        };
        expect_shape("H", (k, columns), (k.min(most).max(fixed_count).max(1), columns))?;
        h.map(|h| expect_shape("H.T", h.shape(), (columns, k))).transpose()?;
        w.map(|w| expect_shape("W", w.shape(), (rows, k))).transpose()?;
        let w_mask = source.w_mask.view();
        let ready = source.run_at_length(py, self.loss.skips_zeros(), |source, host| {
            let (workers, observer) = (&source.workers.clone(), &Watcher(host, &callbacks));
            ensure_room_for_factors(source, k)?;
            if let (Some(replay), Some(h), Some(w)) =
                (self.replay(scaling, statistics.0, observer), h, w)
            {
                let run = if is_single { replayed_fit::<f32> } else { replayed_fit::<f64> };
                return Ready::new(run(source, &replay, w, h)?, None, is_single, workers);
            }
            let factor = |array: Option<FloatsView>, rows| {
                array.map(|array| array.factor("A factor", rows, workers)).transpose()
            };
            let (h, w) = (factor(h, columns)?, factor(w, rows)?);
            let constraint = &self.constraint(factor(fixed, columns)?).with_masks(h_mask, w_mask);
            let init = match (&h, init) {
                (Some(components), _) => Init::Given { components, w: w.as_ref() },
                (None, "random") => Init::Random,
                (None, "spa") => Init::Spa,
                (None, name) => Init::Svd { is_filled: name != "nndsvd" },
            };
            let job = Job {
                is_single,
                repeats,
                volume: volume.map(|(strength, softness)| Volume { strength, softness }),
                ..self.job(k, scaling, statistics.0, weight, constraint)
            };
            let fit = fit(source, &job, &init, &seeds, observer)?;
            Ready::new(fit, sorts.then_some(fixed_count), is_single, workers)
        });
        ready?.into_class(py)
    }

    /// H from a random start for each seed, by the default solver. The rest is as in `fit`.
    #[pyo3(signature = (source, statistics, k, seeds, *, weight, gain=None, fixed=None, progress=None, repeats=None))]
    #[allow(clippy::too_many_arguments)]
    fn restarts(
        &self,
        py: Python,
        source: &PySource,
        statistics: &PyStatistics,
        k: NonZeroUsize,
        seeds: Vec<u64>,
        weight: f64,
        gain: Option<Vector>,
        fixed: Option<Floats>,
        progress: Option<Py<PyAny>>,
        repeats: Option<f64>,
    ) -> PyResult<Vec<NmfFit>> {
        repeats.map(|repeats| self.check_prior(&[repeats])).transpose()?;
        let fixed = fixed.as_ref().map(Floats::view).transpose()?;
        let (scaling, callbacks) = (&scaling(None, gain, source.shape.1)?, (progress, None));
        let ready = source.run_at_length(py, self.loss.skips_zeros(), |source, host| {
            let (columns, k) = (source.shape().1, k.get());
            let fixed = fixed.map(|fixed| fixed.factor("A factor", columns, &source.workers));
            let constraint = &self.constraint(fixed.transpose()?);
            expect_shape("H", (k, columns), (k.max(constraint.fixed()), columns))?;
            let job = Job { repeats, ..self.job(k, scaling, statistics.0, weight, constraint) };
            let fits = restarts(source, &job, &seeds, &Watcher(host, &callbacks))?;
            fits.into_iter()
                .map(|fit| Ready::new(fit, None, false, &source.workers))
                .collect::<Result<Vec<_>>>()
        });
        ready?.into_iter().map(|ready| ready.into_class(py)).collect()
    }

    /// W for a matrix in memory, and whether its solver converged. `prior` is that of a fit.
    #[pyo3(signature = (source, statistics, components, *, gain=None, permutation=None, prior=None, breaks_ties=true))]
    #[allow(clippy::too_many_arguments)]
    fn transform(
        &self,
        py: Python,
        source: &PySource,
        statistics: &PyStatistics,
        components: Floats,
        gain: Option<Vector>,
        permutation: Option<Py<PyAny>>,
        prior: Option<[Vec<f64>; 3]>,
        breaks_ties: bool,
    ) -> PyResult<(Output, bool)> {
        let (scaling, callbacks, is_single) =
            (&source.scaling(gain)?, (None, permutation), source.is_single);
        let h = components.view()?;
        let k = h.shape().1;
        expect_shape("components_.T", h.shape(), (source.shape.1, k.max(1)))?;
        source.check_w_mask(k, self.sums_to_one)?;
        if let Some([means, barriers, springs]) = &prior {
            for values in [means, barriers, springs] {
                expect_shape("The prior", (values.len(), 1), (k, 1))?;
            }
            self.check_prior(means)?;
        }
        source.run(py, |source, host| {
            ensure_room_for_factors(source, k)?;
            if let Some(replay) = self.replay(scaling, statistics.0, &Watcher(host, &callbacks)) {
                let run =
                    if is_single { replayed_transform::<f32> } else { replayed_transform::<f64> };
                return run(source, &replay, h);
            }
            let h = h.factor("components_.T", source.shape().1, &source.workers)?;
            let model = match prior {
                Some([means, barriers, springs]) => {
                    Model::with_prior(scaling, self.loss, &h, Prior { means, barriers, springs })
                }
                None => {
                    Model::new(scaling, self.loss, &h, Penalty::uniform(k, self.strengths.on_w))
                }
            };
            let model = Model { breaks_ties, sums_to_one: self.sums_to_one, ..model };
            Ok((solved_transform(source.cpu_block("transform")?, &model, is_single)?, true))
        })
    }

    /// The divergence of `X * gain` from `weights @ components.T`, over the observed entries.
    #[pyo3(signature = (source, statistics, weights, components, *, gain=None))]
    fn divergence(
        &self,
        py: Python,
        source: &PySource,
        statistics: &PyStatistics,
        weights: Floats,
        components: Floats,
        gain: Option<Vector>,
    ) -> PyResult<f64> {
        let ((rows, columns), w, h) = (source.shape, weights.view()?, components.view()?);
        let (scaling, k, by_gram) = (&source.scaling(gain)?, h.shape().1, self.loss.is_quadratic());
        expect_shape("W", w.shape(), (rows, k))?;
        source.run(py, |source, _| {
            let (w, h) = (
                w.factor::<f64>("W", rows, &source.workers)?,
                h.factor::<f64>("H.T", columns, &source.workers)?,
            );
            source.run(&SetW { scaling: Borrowed(scaling), w: Borrowed(&w) })?;
            let model = Model::new(scaling, self.loss, &h, Penalty::none(k));
            let loss = source.run(&TotalLoss {
                model,
                terms: Terms::exact::<f64>(self.loss.divergence),
                by_gram,
            })?;
            let squares = statistics.0.squares + change_of_squares(source, scaling)?;
            Ok(if by_gram { (loss + 0.5 * squares).max(0.0) } else { loss })
        })
    }

    /// W and H by NNDSVD, from scikit-learn's randomized decomposition with these `draws`.
    #[staticmethod]
    #[pyo3(signature = (source, k, *, draws, steps, gain=None))]
    fn nndsvd(
        py: Python,
        source: &PySource,
        k: usize,
        draws: Floats,
        steps: usize,
        gain: Option<Vector>,
    ) -> PyResult<(Output, Output)> {
        let (scaling, draws, is_single) =
            (&scaling(None, gain, source.shape.1)?, draws.view()?, source.is_single);
        source.run_at_length(py, true, |source, _| {
            ensure_room_for_factors(source, k)?;
            let sketch = sketch(source, scaling, draws, steps, k)?;
            let h = nndsvd(source, scaling, &sketch, 0.0)?.components;
            let model = Model::new(scaling, Loss::of(Divergence::Frobenius), &h, Penalty::none(k));
            let w = source.run(&TakeW(model))?.joined()?;
            Ok((
                Output::of(&w, is_single, &source.workers)?,
                Output::of(&h, is_single, &source.workers)?,
            ))
        })
    }
}

impl NmfSolver {
    fn constraint(&self, fixed: Option<Factor<f64>>) -> Constraint {
        Constraint {
            components: fixed.unwrap_or_default(),
            sums_to_one: self.sums_to_one,
            ..Constraint::default()
        }
    }

    fn check_prior(&self, sizes: &[f64]) -> PyResult<()> {
        let is_plain = self.method.is_none() && self.strengths.are_zero() && !self.sums_to_one;
        let is_positive = |size: &f64| *size > 0.0 && size.is_finite();
        if is_plain && self.loss.missing != Missing::None && sizes.iter().all(is_positive) {
            return Ok(());
        }
        Err(PyValueError::new_err(
            "A prior needs missing entries, the default solver, no penalty and positive values.",
        ))
    }

    fn replay<'a>(
        &self,
        scaling: &'a Scaling,
        statistics: Statistics,
        observer: &'a dyn Observer,
    ) -> Option<Replay<'a>> {
        let Self { loss, strengths, limits, .. } = *self;
        self.method.map(|method| Replay {
            method,
            beta: loss.beta(),
            strengths,
            limits,
            scaling,
            statistics,
            observer,
        })
    }

    fn job<'a>(
        &self,
        k: usize,
        scaling: &'a Scaling,
        statistics: Statistics,
        weight: f64,
        constraint: &'a Constraint,
    ) -> Job<'a> {
        let Self { loss, strengths, limits, .. } = *self;
        Job {
            k,
            loss,
            strengths,
            limits,
            scaling,
            statistics,
            weight,
            constraint,
            is_single: false,
            repeats: None,
            volume: None,
            stays_at_ties: self.stays_at_ties,
        }
    }
}

/// W a slab of rows at a time, so that it is never held whole in padded `f64`.
fn solved_transform(block: &Block, model: &Model<f64>, is_single: bool) -> Result<Output> {
    /// Rows in a slab, at least, and for each column, since each slab prepares H anew.
    const SLAB: (usize, usize) = (1 << 16, 16);
    let ((rows, columns), workers) = (block.matrix.shape(), &block.workers);
    let mut output = Output::zeros((rows, model.components.width()), is_single)?;
    for slab in steps(0..rows, SLAB.0.max(SLAB.1 * columns)) {
        let mut part = block.slice_rows(slab.clone());
        output.write(slab.start, &solve_w(&mut part, model, None, false)?.0, None, workers)?;
    }
    Ok(output)
}

fn replayed_fit<T: Real>(
    source: &mut Source,
    replay: &Replay,
    w: FloatsView,
    h: FloatsView,
) -> Result<Fit> {
    let (rows, columns) = source.shape();
    let (w, h) =
        (w.factor::<T>("W", rows, &source.workers)?, h.factor("H.T", columns, &source.workers)?);
    replay.fit(source, w, h)
}

fn replayed_transform<T: Real>(
    source: &mut Source,
    replay: &Replay,
    h: FloatsView,
) -> Result<(Output, bool)> {
    let h = h.factor::<T>("components_.T", source.shape().1, &source.workers)?;
    let (w, is_converged) = replay.transform(source, h)?;
    Ok((Output::of(&w, T::IS_SINGLE, &source.workers)?, is_converged))
}
