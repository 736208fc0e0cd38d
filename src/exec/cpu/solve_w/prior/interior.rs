//! The minimum of a row's quadratic loss plus its prior's penalty, by a primal-dual interior
//! point method, whose barrier is the prior itself.
//!
//! A row with fewer entries than components is solved in the space of its entries, by Woodbury's
//! identity, so that its cost grows only linearly with the components.

use crate::kernels::{dots, solve_definite, weighted_gram};
use crate::matrix::{Factor, Panel, padded};
use crate::runtime::Result;

/// Added to the Hessian's diagonal, as a share of it, to cover rounding under a faint prior.
const DAMPING: f64 = 1e-12;
/// A step goes at most this share of the way to zero.
const REACH: f64 = 0.995;
/// A step that changes no value by more than this share leaves an error of about its square.
const TOLERANCE: f64 = 1e-7;
const MAX_STEPS: usize = 60;

/// The columns of H at a row's observed entries.
#[derive(Clone, Copy)]
pub struct Columns<'a> {
    /// With a row for each component, and for each entry.
    pub basis: Panel<'a, f64>,
    pub upright: Panel<'a, f64>,
}

impl Columns<'_> {
    fn is_short(self) -> bool {
        2 * self.upright.rows() <= self.basis.rows()
    }
}

pub struct Interior {
    system: System,
    /// The multipliers of `w > 0`, which end at `barrier / w`.
    duals: Vec<f64>,
    /// What the barrier aims each `w dual` at.
    targets: Vec<f64>,
}

/// `(Hessian + diag(diagonal)) step = right`.
struct System {
    gram: Factor<f64>,
    matrix: Factor<f64>,
    /// The damping, and the square root of each entry's curvature in a short row.
    damping: Vec<f64>,
    roots: Vec<f64>,
    diagonal: Vec<f64>,
    right: Vec<f64>,
    step: Vec<f64>,
    spare: [Vec<f64>; 2],
    every: Vec<usize>,
}

impl Interior {
    pub fn new(k: usize, longest: usize) -> Result<Self> {
        let (vector, size) = (|| vec![0.0; padded::<f64>(k)], k.min(2 * longest));
        let system = System {
            gram: Factor::zeros(size, size)?,
            matrix: Factor::zeros(size, size + 1)?,
            damping: vector(),
            roots: vector(),
            diagonal: vector(),
            right: vector(),
            step: vector(),
            spare: [vector(), vector()],
            every: (0..k).collect(),
        };
        Ok(Self { system, duals: vector(), targets: vector() })
    }

    /// Sets the Hessian, from the loss's curvature in each entry.
    pub fn set(&mut self, at: Columns, curvatures: &[f64]) {
        let (System { gram, damping, roots, every, .. }, (k, count)) =
            (&mut self.system, at.basis.shape());
        if at.is_short() {
            damping.fill(0.0);
            for (entry, curvature) in curvatures[..count].iter().enumerate() {
                roots[entry] = curvature.sqrt();
                for (damping, h) in damping.iter_mut().zip(at.upright.row(entry)) {
                    *damping += DAMPING * curvature * h * h;
                }
            }
        } else {
            let mut gram = gram.scratch(k, k);
            weighted_gram(gram.reborrow(), at.basis, curvatures, every);
            (0..k).for_each(|a| damping[a] = DAMPING * gram.row_mut(a)[a]);
        }
    }

    /// Moves `w` to the minimum, and with it the loss's `gradient`.
    pub fn minimise(
        &mut self,
        at: Columns,
        w: &mut [f64],
        gradient: &mut [f64],
        [barriers, springs]: [&[f64]; 2],
    ) {
        let (Self { system, duals, targets }, k) = (self, w.len());
        for a in 0..k {
            duals[a] =
                (barriers[a] / w[a]).max(gradient[a] + barriers[a] + springs[a] * (w[a] - 1.0));
        }
        // The share of the barrier's excess over the prior that the next step keeps.
        let mut kept = 0.1;
        for _ in 0..MAX_STEPS {
            let excess = (0..k).map(|a| (w[a] * duals[a] - barriers[a]).max(0.0)).sum::<f64>();
            let (excess, mut is_central) = (kept * excess / k as f64, true);
            for a in 0..k {
                is_central &= excess <= barriers[a];
                targets[a] = barriers[a].max(excess);
                system.diagonal[a] = duals[a] / w[a] + springs[a] + system.damping[a];
                system.right[a] =
                    targets[a] / w[a] - gradient[a] - barriers[a] - springs[a] * (w[a] - 1.0);
            }
            if !(if at.is_short() { system.solve_by_entries(at) } else { system.solve(k) }) {
                return;
            }
            let (mut fall, mut change) = (0.0_f64, 0.0_f64);
            for (step, w) in system.step.iter().zip(&*w) {
                (fall, change) = (fall.max(-step / w), change.max((step / w).abs()));
            }
            let share = if fall > REACH { REACH / fall } else { 1.0 };
            for a in 0..k {
                let (step, dual) = (system.step[a], duals[a]);
                let aim = (targets[a] - dual * step) / w[a];
                gradient[a] += share * (system.right[a] - system.diagonal[a] * step);
                w[a] += share * step;
                // Kept near the central path, where Newton's steps are long.
                duals[a] = aim.max(0.1 * targets[a] / w[a]);
            }
            if is_central && change <= TOLERANCE {
                return;
            }
            kept = (1.0 - share).powi(2).clamp(0.01, 0.5);
        }
    }
}

impl System {
    fn solve(&mut self, k: usize) -> bool {
        let (gram, mut matrix) =
            (self.gram.scratch(k, k).into_view(), self.matrix.scratch(k, k + 1));
        for a in 0..k {
            let row = matrix.row_mut(a);
            row[..k].copy_from_slice(gram.row(a));
            row[a] += self.diagonal[a];
            row[k] = self.right[a];
        }
        solve_definite(matrix, &mut self.step[..k])
    }

    fn solve_by_entries(&mut self, at: Columns) -> bool {
        let ((k, count), [inverses, entries]) = (at.basis.shape(), &mut self.spare);
        for a in 0..k {
            inverses[a] = self.diagonal[a].recip();
            self.step[a] = self.right[a] * inverses[a];
        }
        let (mut gram, mut matrix) =
            (self.gram.scratch(count, count), self.matrix.scratch(count, count + 1));
        weighted_gram(gram.reborrow(), at.upright, inverses, &self.every[..count]);
        dots(&mut entries[..count], at.upright, &self.step);
        for (i, &root) in self.roots[..count].iter().enumerate() {
            let row = matrix.row_mut(i);
            for ((out, value), other) in row.iter_mut().zip(gram.view().row(i)).zip(&self.roots) {
                *out = root * value * other;
            }
            row[i] += 1.0;
            row[count] = root * entries[i];
        }
        let is_definite = solve_definite(matrix, &mut entries[..count]);
        for entry in 0..count {
            let residual = entries[entry] * self.roots[entry];
            for ((step, h), inverse) in
                self.step.iter_mut().zip(at.upright.row(entry)).zip(&*inverses)
            {
                *step -= residual * h * inverse;
            }
        }
        is_definite
    }
}
