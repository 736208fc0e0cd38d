//! One row's optimum under a prior whose means are 1, by Newton's method on the loss. The prior is
//! far from quadratic where it is weak, so each step keeps it whole.

use super::interior::{Columns, Interior};
use crate::kernels::{combine, curvatures, dots, model_change, row_gradient, row_loss, transpose};
use crate::matrix::{Factor, Weighted, padded};
use crate::model::{Loss, Terms, trust};
use crate::runtime::{Result, Workers, zeros};

/// Multiplicative steps before the first of Newton's.
const WARM_STEPS: usize = 4;
const MAX_STEPS: usize = 200;
/// A step that moves no component by more than this share of the row's prediction is the last.
const TOLERANCE: f64 = 1e-7;
/// A step shrinks no positive entry's prediction below this share: from there Newton's is slow.
const SHRINKAGE: f64 = 0.2;
/// A step that moves no more than this is a gain, though rounding may hide that.
const SLIGHT: f64 = 1e-4;
const MAX_HALVINGS: i32 = 30;

/// One thread's buffers, which hold one row at a time.
pub struct Row<'a> {
    loss: Loss,
    /// The barriers and the springs.
    prior: [&'a [f64]; 2],
    /// This row's share of them.
    trusted: [Vec<f64>; 2],
    /// How many entries are observed, their values, and their columns of H, as rows and transposed.
    count: usize,
    x: Vec<f64>,
    weights: Vec<f64>,
    upright: Factor<f64>,
    basis: Factor<f64>,
    /// For each entry: the prediction here and at the step's end, the gradient, the curvature.
    entries: [Vec<f64>; 5],
    /// For each component: its sum over the entries, the gradient, the step's end.
    components: [Vec<f64>; 4],
    every: Vec<usize>,
    interior: Interior,
}

impl<'a> Row<'a> {
    pub fn new(loss: Loss, prior: [&'a [f64]; 2], longest: usize) -> Result<Self> {
        let (k, entries) = (prior[0].len(), || zeros(padded::<f64>(longest)));
        Ok(Self {
            loss,
            prior,
            trusted: prior.map(<[f64]>::to_vec),
            count: 0,
            x: entries()?,
            weights: entries()?,
            upright: Factor::zeros(longest, k)?,
            basis: Factor::zeros(k, longest)?,
            entries: [entries()?, entries()?, entries()?, entries()?, entries()?],
            components: [(); 4].map(|()| vec![0.0; k]),
            every: (0..k).collect(),
            interior: Interior::new(k, longest)?,
        })
    }

    /// Takes each observed entry's padded column of H, its value and its weight.
    pub fn set<'h>(&mut self, entries: impl Iterator<Item = (&'h [f64], f64, f64)>) {
        self.count = 0;
        for (column, value, weight) in entries {
            self.upright.view_mut().padded_row_mut(self.count).copy_from_slice(column);
            (self.x[self.count], self.weights[self.count]) = (value, weight);
            self.count += 1;
        }
        let trust = trust(self.count as f64, self.every.len());
        let ([barriers, springs], [own_barriers, own_springs]) = (self.prior, &mut self.trusted);
        for (a, (barrier, spring)) in barriers.iter().zip(springs).enumerate() {
            let share = (trust * barrier + spring) / (barrier + spring);
            (own_barriers[a], own_springs[a]) = (share * barrier, share * spring);
        }
        let basis = self.basis.scratch(self.every.len(), self.count);
        transpose(basis, self.upright.view().slice(0..self.count));
    }

    /// Takes a component out of the row's model.
    pub fn bar(&mut self, component: usize) {
        (0..self.count).for_each(|entry| self.upright[(entry, component)] = 0.0);
        self.basis.scratch(self.every.len(), self.count).row_mut(component).fill(0.0);
    }

    /// Writes the optimum to `w`, and returns its loss.
    pub fn solve(&mut self, w: &mut [f64], workers: &Workers) -> Result<f64> {
        let Self { trusted: [ref barriers, ref springs], count, ref every, .. } = *self;
        let x = Weighted { values: &self.x[..], weights: Some(&self.weights) };
        let terms = Terms::exact::<f64>(self.loss.divergence);
        w.fill(1.0);
        if count == 0 {
            return Ok(0.0);
        }
        let (k, divergence, exponent) = (w.len(), terms.divergence, self.loss.safe_exponent());
        let basis = self.basis.scratch(k, count).into_view();
        let [y, next_y, numerators, denominators, curvature] = &mut self.entries;
        let [sums, numerator, denominator, next] = &mut self.components;
        // The kernels read on to the end of a cache line, where an earlier row may have been.
        for values in [&mut *numerators, &mut *denominators, &mut *curvature] {
            values[count..basis.stride()].fill(0.0);
        }
        denominators[..count].copy_from_slice(&self.weights[..count]);
        dots(sums, basis, denominators);
        denominator.copy_from_slice(sums);
        combine(y, basis, w, every);

        for step in 0..MAX_STEPS {
            workers.check()?;
            row_gradient(terms, (x, y, count), numerators, denominators);
            dots(numerator, basis, numerators);
            if !divergence.has_unit_denominator() {
                dots(denominator, basis, denominators);
            }
            if step < WARM_STEPS {
                for a in 0..k {
                    let ratio = (numerator[a] + barriers[a] / w[a] + springs[a])
                        / (denominator[a] + barriers[a] + springs[a] * w[a]);
                    w[a] *= if exponent == 1.0 { ratio } else { ratio.powf(exponent) };
                }
                combine(y, basis, w, every);
                continue;
            }

            let at = Columns { basis, upright: self.upright.view().slice(0..count) };
            if !divergence.is_squared() || step == WARM_STEPS {
                curvatures(curvature, terms, (x, y, count), divergence.curvature_mixture());
                // Where the loss is concave, its tangent bounds it.
                curvature[..count].iter_mut().for_each(|value| *value = value.max(0.0));
                self.interior.set(at, curvature);
            }
            numerator
                .iter_mut()
                .zip(&*denominator)
                .for_each(|(numerator, denominator)| *numerator = denominator - *numerator);
            next.copy_from_slice(w);
            self.interior.minimise(at, next, numerator, [barriers, springs]);
            combine(next_y, basis, next, every);

            let total = (0..k).map(|a| w[a] * sums[a]).sum::<f64>();
            let moved = (0..k).map(|a| (next[a] - w[a]).abs() * sums[a]).fold(0.0, f64::max);
            let (least, greatest) = model_change((x, y, count), next_y);
            let change = (1.0 - least).max(greatest - 1.0).max(moved / total);
            let objective = |share: f64| {
                let penalty = |a: usize| {
                    let w = (1.0 - share) * w[a] + share * next[a];
                    barriers[a] * (w - w.ln()) + 0.5 * springs[a] * (w - 1.0).powi(2)
                };
                row_loss(terms, (x, y, count), next_y, share) + (0..k).map(penalty).sum::<f64>()
            };
            let share = if divergence.is_squared()
                || (change <= SLIGHT && !divergence.is_of_residual())
            {
                1.0
            } else {
                let longest =
                    if least < SHRINKAGE { (1.0 - SHRINKAGE) / (1.0 - least) } else { 1.0 };
                let (before, mut shares) =
                    (objective(0.0), (0..MAX_HALVINGS).map(|times| longest * 0.5_f64.powi(times)));
                let Some(share) = shares.find(|&share| objective(share) < before) else { break };
                share
            };
            for (old, new) in w.iter_mut().zip(&*next).chain(y[..count].iter_mut().zip(&*next_y)) {
                *old = (1.0 - share) * *old + share * new;
            }
            if moved <= TOLERANCE * total && (divergence.is_squared() || change <= SLIGHT) {
                break;
            }
        }
        Ok(row_loss(terms, (x, y, count), y, 0.0))
    }
}
