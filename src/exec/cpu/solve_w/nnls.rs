//! The exact minimum of `½ wᵀGw - bᵀw` over `w ≥ 0`, from a guess at its support.

use super::triangle::{back_substitute, is_positive, most_changes, step_to_boundary};
use crate::kernels::{SLACK, combine, residual, rotate, solve_definite};
use crate::matrix::{Factor, Panel, padded};
use crate::runtime::Result;

/// Rounds of wholesale exchange that may fail to cut the violations before the safe method starts.
const PATIENCE: usize = 2;

/// Buffers for problems of up to a given size.
pub struct Nnls {
    /// The support's equations or, in a descent, `R⁻ᵀ G[support]`, with R their Cholesky factor.
    system: Factor<f64>,
    /// In a descent, `R⁻ᵀ b[support]`.
    target: Vec<f64>,
    has_descended: bool,
    support: Vec<usize>,
    /// The minimum over the support, signs ignored, in the support's order.
    minimum: Vec<f64>,
    /// `b - G w`: positive where a zero should grow.
    descent: Vec<f64>,
    next: Vec<usize>,
    explained: Vec<f64>,
    every: Vec<usize>,
}

impl Nnls {
    pub fn new(k: usize) -> Result<Self> {
        let (support, next) = (Vec::with_capacity(k), Vec::with_capacity(k));
        Ok(Self {
            system: Factor::zeros(k, k + 1)?,
            target: Vec::new(),
            has_descended: false,
            support,
            minimum: vec![0.0; k],
            descent: vec![0.0; padded::<f64>(k)],
            next,
            explained: vec![0.0; padded::<f64>(k)],
            every: (0..k).collect(),
        })
    }

    /// Moves `w`, which is non-negative, to the minimum. False if G proves not positive definite.
    pub fn solve(&mut self, gram: Panel<f64>, b: &[f64], w: &mut [f64]) -> bool {
        self.has_descended = !self.pivot(gram, b, w);
        !self.has_descended || self.descend(gram, b, w)
    }

    /// Whether the cosines that G holds among these components have no eigenvalue below `least`.
    pub fn are_independent(
        &mut self,
        gram: Panel<f64>,
        components: impl Iterator<Item = usize>,
        least: f64,
    ) -> bool {
        self.support.clear();
        self.support.extend(components);
        self.eliminate(gram, |_| 0.0, 1.0 - least)
    }

    /// Whether the last support may have had a component with less than this share of its squared
    /// length outside the span of those before it.
    pub fn had_pivot_below(&mut self, gram: Panel<f64>, share: f64) -> bool {
        let system = self.system.scratch(self.support.len(), self.support.len() + 1).into_view();
        let is_small = |(i, &a): (usize, &usize)| system.row(i)[i] < share * gram.row(a)[a];
        self.has_descended || self.support.iter().enumerate().any(is_small)
    }

    fn start_from(&mut self, gram: Panel<f64>, w: &[f64]) {
        self.support.clear();
        for (a, &value) in w.iter().enumerate() {
            if value > 0.0 && gram.row(a)[a] != 0.0 {
                self.support.push(a);
            }
        }
    }

    /// Block principal pivoting (Júdice and Pires 1994): every violator changes sides at once.
    /// That takes two or three rounds as a rule, but can cycle, and then `w` is left as it was.
    fn pivot(&mut self, gram: Panel<f64>, b: &[f64], w: &mut [f64]) -> bool {
        self.start_from(gram, w);
        let (mut fewest, mut failures) = (usize::MAX, 0);
        while failures <= PATIENCE && self.minimise(gram, b) {
            self.next.clear();
            let (mut position, mut violations) = (0, 0);
            for a in 0..w.len() {
                let is_in = self.support.get(position) == Some(&a);
                let belongs =
                    if is_in { self.minimum[position] > 0.0 } else { self.should_grow(gram, b, a) };
                position += usize::from(is_in);
                violations += usize::from(belongs != is_in);
                self.next.extend(belongs.then_some(a));
            }
            if violations == 0 {
                self.accept(w);
                return true;
            }
            failures += usize::from(violations >= fewest);
            fewest = fewest.min(violations);
            std::mem::swap(&mut self.support, &mut self.next);
        }
        false
    }

    /// Lawson and Hanson's method: one change at a time, never leaving `w ≥ 0` or going uphill.
    /// Each updates the support's Cholesky factor, for a small part of what a new one would cost.
    fn descend(&mut self, gram: Panel<f64>, b: &[f64], w: &mut [f64]) -> bool {
        self.support.clear();
        self.target.clear();
        self.descent[..b.len()].copy_from_slice(b);
        if !(0..w.len()).all(|a| w[a] == 0.0 || gram.row(a)[a] == 0.0 || self.admit(gram, a)) {
            return false;
        }
        // A first feasible point: the components that come out negative all leave at once.
        while !self.substitute(w.len()) {
            for position in (0..self.support.len()).rev() {
                if !is_positive(self.minimum[position]) {
                    self.remove(position, w.len());
                }
            }
        }
        for _ in 0..most_changes(w.len()) {
            self.accept(w);
            let gain = |a: usize| (self.descent[a] * self.descent[a] / gram.row(a)[a], a);
            let growing = (0..w.len()).filter(|&a| w[a] == 0.0 && self.should_grow(gram, b, a));
            let Some((_, best)) = growing.map(gain).max_by(|x, y| x.0.total_cmp(&y.0)) else {
                break;
            };
            if !self.admit(gram, best) {
                return false;
            }
            while !self.substitute(w.len()) {
                let Some(position) = step_to_boundary(w, &self.support, &self.minimum) else {
                    return false;
                };
                if self.support[position] == best && w[best] == 0.0 {
                    // The newcomer leaves at once: its gradient was rounding error.
                    return true;
                }
                w[self.support[position]] = 0.0;
                self.remove(position, w.len());
            }
        }
        true
    }

    /// Adds a component to the support, and its row to the factor. False without a positive pivot.
    fn admit(&mut self, gram: Panel<f64>, a: usize) -> bool {
        let size = self.support.len();
        let mut factor = self.system.scratch(size + 1, gram.width());
        (0..size).for_each(|row| self.minimum[row] = factor.row_mut(row)[a]);
        combine(&mut self.explained, factor.view(), &self.minimum, &self.every[..size]);
        let pivot = gram.row(a)[a] - self.explained[a];
        let (inverse, row) = (pivot.sqrt().recip(), factor.padded_row_mut(size));
        let target = self.descent[a] * inverse;
        let entries = gram.padded_row(a).iter().zip(&self.explained).zip(&mut self.descent);
        for (own, ((entry, explained), descent)) in row.iter_mut().zip(entries) {
            *own = (entry - explained) * inverse;
            *descent -= target * *own;
        }
        self.support.push(a);
        self.target.push(target);
        pivot > 0.0
    }

    fn remove(&mut self, position: usize, width: usize) {
        let mut factor = self.system.scratch(self.support.len(), width);
        self.support.remove(position);
        let places = self.support.iter().copied().enumerate().skip(position);
        rotate(factor.reborrow(), &mut self.target, places);
        let (last, target) = (factor.row_mut(self.support.len()), self.target.pop().unwrap_or(0.0));
        self.descent.iter_mut().zip(last).for_each(|(descent, entry)| *descent += target * *entry);
    }

    /// Sets `minimum` from the factor. False unless it is positive.
    fn substitute(&mut self, width: usize) -> bool {
        let minimum = &mut self.minimum[..self.support.len()];
        minimum.copy_from_slice(&self.target);
        let factor = self.system.scratch(minimum.len(), width).into_view();
        back_substitute(factor, &self.support, minimum, 0.0);
        minimum.iter().copied().all(is_positive)
    }

    fn should_grow(&self, gram: Panel<f64>, b: &[f64], a: usize) -> bool {
        self.descent[a] > SLACK * b[a].abs() && gram.row(a)[a] != 0.0
    }

    fn accept(&self, w: &mut [f64]) {
        w.fill(0.0);
        for (&a, &value) in self.support.iter().zip(&self.minimum) {
            w[a] = value;
        }
    }

    /// Sets `minimum` and `descent` for the current support.
    fn minimise(&mut self, gram: Panel<f64>, b: &[f64]) -> bool {
        let is_definite = self.eliminate(gram, |a| b[a], 1.0);
        residual(&mut self.descent, b, gram, &self.support, &self.minimum);
        is_definite
    }

    /// Solves for `minimum`, with G's diagonal times `diagonal`.
    fn eliminate(&mut self, gram: Panel<f64>, b: impl Fn(usize) -> f64, diagonal: f64) -> bool {
        let size = self.support.len();
        let mut system = self.system.scratch(size, size + 1);
        for (i, &a) in self.support.iter().enumerate() {
            let (target, source) = (system.row_mut(i), gram.row(a));
            for (target, &c) in target[i..].iter_mut().zip(&self.support[i..]) {
                *target = source[c];
            }
            target[i] *= diagonal;
            target[size] = b(a);
        }
        solve_definite(system, &mut self.minimum[..size])
    }
}
