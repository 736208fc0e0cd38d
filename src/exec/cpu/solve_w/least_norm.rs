//! Among the `w ≥ 0` that give the same fit, the shortest.
//!
//! The fit is held by equations `E v = e`, one for each independent column that others depend on.
//! The shortest v is the positive part of `Eᵀλ`, and Newton's method on λ finds it in a few steps
//! (Mangasarian 2004), each of which costs little however many columns are spare.

use super::qr::{DEPENDENT, Factors, Qr, swap_rows};
use super::triangle::back_substitute;
use crate::kernels::{Combination, combine, dots, solve_definite, weighted_gram};
use crate::matrix::{Factor, Panel, PanelMut, padded};
use crate::runtime::{Result, Workers};

/// Added to the diagonal, as a share of it, for steps with fewer positive entries than equations.
const DAMPING: f64 = 1e-14;
const MAX_STEPS: usize = 100;
/// A shorter w must keep the fit to within this share of it.
const KEPT: f64 = 1e-11;

/// Buffers for problems of up to a given size.
pub struct LeastNorm {
    /// The columns that an optimum may use, which the caller lists.
    pub tied: Vec<usize>,
    qr: Qr,
    equations: Factor<f64>,
    shares: Vec<f64>,
    /// Over the tied columns: w in the units of the norm, and how far it moves.
    v: Vec<f64>,
    change: Vec<f64>,
    newton: DualNewton,
}

impl LeastNorm {
    pub fn new(rank: usize, k: usize) -> Result<Self> {
        Ok(Self {
            tied: Vec::new(),
            qr: Qr::new(rank, k)?,
            equations: Factor::zeros(rank, k)?,
            shares: vec![0.0; rank],
            v: Vec::new(),
            change: Vec::new(),
            newton: DualNewton::new(rank, k)?,
        })
    }

    /// Lowers `‖w / scales‖` as far as it goes while `r w` stays. R's columns have unit length.
    pub fn shorten(
        &mut self,
        r: Panel<f64>,
        scales: &[f64],
        w: &mut [f64],
        workers: &Workers,
    ) -> Result<()> {
        let count = self.tied.len();
        if self.tied.iter().all(|&a| w[a] > 0.0) {
            return Ok(());
        }
        let mut columns = self.qr.columns(r.rows(), count);
        for (at, &a) in self.tied.iter().enumerate() {
            let entries = columns.row_mut(at).iter_mut().enumerate();
            entries.for_each(|(row, entry)| *entry = r.row(row)[a] * scales[a]);
        }
        let equations = self.equations.scratch(r.rows(), count);
        let rows = form_equations(self.qr.factorize(workers)?, equations, &mut self.shares);
        if rows == 0 {
            return Ok(());
        }
        self.v.clear();
        self.v.extend(self.tied.iter().map(|&a| w[a] / scales[a]));
        self.v.resize(padded::<f64>(count), 0.0);
        let equations = self.equations.scratch(rows, count).into_view();
        self.newton.solve(equations, &mut self.v, workers)?;

        self.change.clear();
        self.change.resize(r.stride(), 0.0);
        let play = play(&self.v);
        for (v, &a) in self.v.iter_mut().zip(&self.tied) {
            *v = if (*v - w[a] / scales[a]).abs() <= play { w[a] } else { *v * scales[a] };
            self.change[a] = *v - w[a];
        }
        dots(&mut self.shares[..r.rows()], r, &self.change);
        // Newton's method can stall where the feasible set has no interior. Then w stays an optimum.
        let allowed = KEPT * w.iter().sum::<f64>();
        if self.shares[..r.rows()].iter().all(|drift| drift.abs() <= allowed) {
            self.tied.iter().zip(&self.v).for_each(|(&a, &value)| w[a] = value);
        }
        Ok(())
    }
}

/// Writes each dependent column in terms of the independent ones, and counts the equations.
fn form_equations(factors: Factors, mut equations: PanelMut<f64>, shares: &mut [f64]) -> usize {
    let Factors { r, independent, dependent, lengths, .. } = factors;
    equations.clear();
    for &at in dependent {
        (0..r.rows()).for_each(|row| shares[row] = r.row(row)[at]);
        back_substitute(r, independent, shares, DEPENDENT);
        for (row, (&own, share)) in independent.iter().zip(&*shares).enumerate() {
            equations.row_mut(row)[at] = share * lengths[at] / lengths[own];
        }
    }
    let mut rows = 0;
    for (row, &own) in independent.iter().enumerate() {
        if equations.row_mut(row).iter().any(|&share| share != 0.0) {
            equations.row_mut(row)[own] = 1.0;
            swap_rows(&mut equations, rows, row);
            rows += 1;
        }
    }
    rows
}

/// What rounding may leave in any entry of v.
fn play(v: &[f64]) -> f64 {
    DEPENDENT * v.iter().fold(0.0, |most, &v| v.max(most))
}

struct DualNewton {
    /// For each equation: e, `e - E v`, and the step in λ.
    wanted: Vec<f64>,
    lacking: Vec<f64>,
    step: Vec<f64>,
    every: Vec<usize>,
    hessian: Factor<f64>,
    system: Factor<f64>,
    /// For each column: `Eᵀλ`, its step, and a spare value.
    signed: Vec<f64>,
    direction: Vec<f64>,
    spare: Vec<f64>,
    columns: Combination,
    kinks: Vec<f64>,
}

impl DualNewton {
    fn new(rank: usize, k: usize) -> Result<Self> {
        let [wanted, lacking, step] = [(); 3].map(|()| vec![0.0; rank]);
        let [signed, direction, spare] = [(); 3].map(|()| vec![0.0; padded::<f64>(k)]);
        Ok(Self {
            wanted,
            lacking,
            step,
            every: (0..rank).collect(),
            hessian: Factor::zeros(rank, rank)?,
            system: Factor::zeros(rank, rank + 1)?,
            signed,
            direction,
            spare,
            columns: Combination::new(padded::<f64>(k)),
            kinks: Vec::new(),
        })
    }

    /// Moves v, a padded row, to the shortest non-negative one with the same `E v`.
    fn solve(&mut self, equations: Panel<f64>, v: &mut [f64], workers: &Workers) -> Result<()> {
        let (rows, count) = equations.shape();
        dots(&mut self.wanted[..rows], equations, v);
        self.lacking[..rows].copy_from_slice(&self.wanted[..rows]);
        self.signed.fill(0.0);
        self.columns.form(equations, &self.wanted[..rows]);
        for _ in 0..MAX_STEPS {
            if !self.aim(equations) {
                break;
            }
            let length = self.best_length(rows, count);
            for at in 0..count {
                self.signed[at] += length * self.direction[at];
                // An entry that no equation names keeps its value.
                v[at] =
                    if self.columns.squares[at] > 0.0 { self.signed[at].max(0.0) } else { v[at] };
            }
            dots(&mut self.lacking[..rows], equations, v);
            // Where only one v is feasible, rounding would leave none, so equations get some play.
            let play = play(&self.signed[..count]);
            for (lacking, wanted) in self.lacking[..rows].iter_mut().zip(&self.wanted) {
                *lacking = if (wanted - *lacking).abs() > play { wanted - *lacking } else { 0.0 };
            }
            if length == 0.0 || self.lacking[..rows].iter().all(|&lacking| lacking == 0.0) {
                break;
            }
            workers.check()?;
        }
        Ok(())
    }

    /// Sets Newton's step and the direction that it gives `Eᵀλ`.
    fn aim(&mut self, equations: Panel<f64>) -> bool {
        let rows = equations.rows();
        for (is_free, &signed) in self.spare.iter_mut().zip(&self.signed) {
            *is_free = f64::from(signed >= 0.0);
        }
        let mut hessian = self.hessian.scratch(rows, rows);
        weighted_gram(hessian.reborrow(), equations, &self.spare, &self.every[..rows]);
        let mut system = self.system.scratch(rows, rows + 1);
        for i in 0..rows {
            let row = system.row_mut(i);
            row[..rows].copy_from_slice(hessian.row_mut(i));
            row[i] = if row[i] > 0.0 { row[i] * (1.0 + DAMPING) } else { DAMPING };
            row[rows] = self.lacking[i];
        }
        let is_definite = solve_definite(system, &mut self.step[..rows]);
        combine(&mut self.direction, equations, &self.step, &self.every[..rows]);
        is_definite
    }

    /// Where the dual is least along the step. Its slope is linear between the kinks at which an
    /// entry changes sign.
    fn best_length(&mut self, rows: usize, count: usize) -> f64 {
        let gain: f64 = self.lacking[..rows].iter().zip(&self.step).map(|(a, b)| a * b).sum();
        let entries = || self.signed[..count].iter().zip(&self.direction);
        let slope = |length: f64| {
            let rise = |(&s, &d): (&f64, &f64)| {
                d * if s > 0.0 { (length * d).max(-s) } else { (s + length * d).max(0.0) }
            };
            entries().map(rise).sum::<f64>() - gain
        };
        self.kinks.clear();
        self.kinks.extend(entries().map(|(s, d)| -s / d).filter(|&at| at > 0.0 && at.is_finite()));
        self.kinks.sort_unstable_by(f64::total_cmp);
        let passed = self.kinks.partition_point(|&at| slope(at) < 0.0);
        let start = if passed > 0 { self.kinks[passed - 1] } else { 0.0 };
        let end = self.kinks.get(passed).map_or(f64::INFINITY, |&at| at).min(2.0 * start + 1.0);
        let (low, high) = (slope(start), slope(end));
        if low < 0.0 && high > low { start + (end - start) * low / (low - high) } else { start }
    }
}
