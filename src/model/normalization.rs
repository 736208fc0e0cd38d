//! The freedom to scale a component's weights by t and its row of H by 1/t.
//!
//! The loss ignores t and the penalties do not, so left alone the iteration would drift to dodge
//! them. Instead t is always set by a rule, and the penalties are charged as if it had been
//! applied: with both factors penalised t minimises them, and otherwise it gives the unpenalised
//! factor unit length, H if neither is. If W's rows sum to 1 there is no such freedom, and t is pinned.

use super::{Penalty, Strengths, Volume};
use crate::matrix::ColumnTotals;

/// The user's factors are `W t / factor` and `H / t`, where X was multiplied by `factor`.
pub struct Normalization {
    strengths: Strengths,
    factor: f64,
    /// What the user's objective is multiplied by in the solver's units.
    exchange: f64,
    /// t for each of the first components, which are fixed.
    fixed: Vec<f64>,
    /// Whether W is the user's own, so that t is `factor`.
    pub is_pinned: bool,
    /// In the solver's units.
    pub volume: Option<Volume>,
}

/// The penalties in the solver's units, near given factors.
pub struct Penalties {
    pub on_w: Penalty,
    pub on_h: Penalty,
    pub total: f64,
}

impl Normalization {
    pub fn new(strengths: Strengths, factor: f64, beta: f64, fixed: Vec<f64>) -> Self {
        Self {
            strengths,
            factor,
            exchange: factor.powf(beta),
            fixed,
            is_pinned: false,
            volume: None,
        }
    }

    fn is_penalised(&self) -> bool {
        !self.strengths.are_zero()
    }

    /// t for each component.
    pub fn scales(&self, w: &ColumnTotals, h: &ColumnTotals) -> Vec<f64> {
        let Strengths { on_w, on_h } = self.strengths;
        let scale = |a: usize| match (on_w != (0.0, 0.0), on_h != (0.0, 0.0)) {
            _ if a < self.fixed.len() => self.fixed[a],
            _ if self.is_pinned => self.factor,
            (_, false) => h.products[a].sqrt(),
            (false, true) => self.factor / w.products[a].sqrt(),
            (true, true) => balance(
                [
                    on_w.0 * w.sums[a] / self.factor,
                    on_w.1 * w.products[a] / self.factor / self.factor,
                ],
                [on_h.0 * h.sums[a], on_h.1 * h.products[a]],
            ),
        };
        (0..w.sums.len())
            .map(scale)
            .map(|t| if t.is_normal() { t } else { self.factor.sqrt() })
            .collect()
    }

    pub fn penalties(&self, w: &ColumnTotals, h: &ColumnTotals) -> Penalties {
        let k = w.sums.len();
        let mut penalties =
            Penalties { on_w: Penalty::none(k), on_h: Penalty::none(k), total: 0.0 };
        if !self.is_penalised() {
            return penalties;
        }
        let Strengths { on_w, on_h } = self.strengths;
        for (a, t) in self.scales(w, h).into_iter().enumerate() {
            let is_free = a >= self.fixed.len();
            let mut penalty_value =
                |penalty: &mut Penalty, (l1, l2): (f64, f64), scale: f64, own: &ColumnTotals| {
                    (penalty.l1[a], penalty.l2[a]) =
                        (l1 * self.exchange * scale, l2 * self.exchange * scale * scale);
                    let (linear, square) =
                        (penalty.l1[a] * own.sums[a], penalty.l2[a] * own.products[a]);
                    penalties.total += linear + 0.5 * square;
                    linear + square
                };
            let from_w = penalty_value(&mut penalties.on_w, on_w, t / self.factor, w);
            let from_h = penalty_value(
                &mut penalties.on_h,
                if is_free { on_h } else { (0.0, 0.0) },
                1.0 / t,
                h,
            );
            if self.is_pinned {
                continue;
            }
            // The penalty grows with the length of the unpenalised factor; a ridge majorises that.
            let ridge =
                |slope: f64, squares: f64| if squares > 0.0 { slope / squares } else { 0.0 };
            if on_h == (0.0, 0.0) {
                penalties.on_h.l2[a] = ridge(from_w, h.products[a]);
            } else if on_w == (0.0, 0.0) {
                penalties.on_w.l2[a] = ridge(from_h, w.products[a]);
            }
        }
        penalties
    }
}

/// The t at which `rising[0] t + rising[1] t²` equals `falling[0] / t + falling[1] / t²`.
fn balance(rising: [f64; 2], falling: [f64; 2]) -> f64 {
    let mut t = 1.0_f64;
    // The ratio's slope in log t is between 2 and 4, so each step cuts the log error threefold.
    for _ in 0..40 {
        t *= ((falling[0] + falling[1] / t) / t).cbrt() / ((rising[0] + rising[1] * t) * t).cbrt();
    }
    t
}
