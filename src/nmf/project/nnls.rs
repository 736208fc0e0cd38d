//! The exact minimum of `½ wᵀGw - bᵀw` over `w ≥ 0`, from a guess at its support.

use crate::error::Result;
use crate::kernels::{SLACK, residual, solve_definite};
use crate::matrix::{Factor, Panel, padded};

/// Rounds of wholesale exchange that may fail to cut the violations before the safe method starts.
const PATIENCE: usize = 2;

/// Buffers for problems of up to a given size.
pub struct Nnls {
    system: Factor<f64>,
    support: Vec<usize>,
    /// The minimum over the support, signs ignored, in the support's order.
    minimum: Vec<f64>,
    /// `b - G w`: positive where a zero should grow.
    descent: Vec<f64>,
    next: Vec<usize>,
}

impl Nnls {
    pub fn new(k: usize) -> Result<Self> {
        let (support, next) = (Vec::with_capacity(k), Vec::with_capacity(k));
        Ok(Self {
            system: Factor::zeros(k, k + 1)?,
            support,
            minimum: vec![0.0; k],
            descent: vec![0.0; padded::<f64>(k)],
            next,
        })
    }

    /// Moves `w`, which is non-negative, to the minimum. False if G proves not positive definite.
    pub fn solve(&mut self, gram: Panel<f64>, b: &[f64], w: &mut [f64]) -> bool {
        self.pivot(gram, b, w) || self.descend(gram, b, w)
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

    /// Whether the last support had a component with less than this share of its squared length
    /// outside the span of those before it.
    pub fn had_pivot_below(&mut self, gram: Panel<f64>, share: f64) -> bool {
        let system = self.system.scratch(self.support.len(), self.support.len() + 1).into_view();
        self.support.iter().enumerate().any(|(i, &a)| system.row(i)[i] < share * gram.row(a)[a])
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
    fn descend(&mut self, gram: Panel<f64>, b: &[f64], w: &mut [f64]) -> bool {
        self.start_from(gram, w);
        for _ in 0..8 * w.len() + 8 {
            if !self.minimise(gram, b) {
                return false;
            }
            let blocking = (self.support.iter().zip(&self.minimum).enumerate())
                .filter(|(_, (_, target))| **target <= 0.0)
                .map(|(position, (&a, target))| {
                    (w[a] / (w[a] - target).max(f64::MIN_POSITIVE), position)
                })
                .min_by(|x, y| x.0.total_cmp(&y.0));
            if let Some((share, position)) = blocking {
                if share == 0.0 && position + 1 == self.support.len() {
                    // The newcomer leaves at once: its gradient was rounding error.
                    break;
                }
                for (&a, target) in self.support.iter().zip(&self.minimum) {
                    w[a] = (w[a] + share * (target - w[a])).max(0.0);
                }
                w[self.support.remove(position)] = 0.0;
                continue;
            }
            self.accept(w);
            let gain = |&a: &usize| self.descent[a] / gram.row(a)[a].sqrt();
            let growing = (0..w.len()).filter(|&a| w[a] == 0.0 && self.should_grow(gram, b, a));
            let Some(best) = growing.max_by(|x, y| gain(x).total_cmp(&gain(y))) else { break };
            self.support.push(best);
        }
        true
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
