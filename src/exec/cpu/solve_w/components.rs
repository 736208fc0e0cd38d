//! What the solvers read from H as a whole.

use crate::matrix::Panel;
use crate::model::Penalty;
use std::cmp::Ordering;

/// The components sorted by their values. Solved in this order, not even the rounding of W depends
/// on the order that they were given in.
pub struct Order(pub Vec<usize>);

impl Order {
    /// `h` is Hᵀ.
    pub fn of(h: Panel<f64>) -> Self {
        let mut order = Vec::from_iter(0..h.width());
        order.sort_by(|&a, &b| {
            let mut comparisons = (0..h.rows()).map(|j| h.row(j)[a].total_cmp(&h.row(j)[b]));
            comparisons.find(|order| order.is_ne()).unwrap_or(Ordering::Equal)
        });
        Self(order)
    }

    pub fn sorted(&self, given: &[f64]) -> impl Iterator<Item = f64> {
        self.0.iter().map(|&a| given[a])
    }

    pub fn penalty(&self, Penalty { l1, l2 }: &Penalty) -> Penalty {
        Penalty { l1: self.sorted(l1).collect(), l2: self.sorted(l2).collect() }
    }

    pub fn restore(&self, sorted: &[f64], given: &mut [f64]) {
        self.0.iter().zip(sorted).for_each(|(&a, &value)| given[a] = value);
    }
}

/// The least eigenvalue of the components' cosines at which a Gram matrix or a Hessian gives W to
/// about ten digits. Where their lengths are far apart, the short ones' entries need more.
pub fn least_eigenvalue(lengths: &[f64]) -> f64 {
    const INDEPENDENT: f64 = 1e-4;
    const ORDINARY_SPREAD: f64 = 100.0;
    /// Components that barely overlap lose no digits to one another.
    const APART: f64 = 0.9;
    let used = || lengths.iter().copied().filter(|&length| length > 0.0);
    let spread = used().fold(0.0, f64::max) / used().fold(f64::INFINITY, f64::min);
    (INDEPENDENT * (spread / ORDINARY_SPREAD).max(1.0)).min(APART)
}
