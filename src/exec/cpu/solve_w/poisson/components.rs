//! What all the rows share: H, and the scales that give each component a slope of 1.

use crate::exec::cpu::solve_w::point::Setting;
use crate::exec::cpu::solve_w::task::is_unseen;
use crate::matrix::Panel;
use std::ops::RangeInclusive;

/// The slopes within which single precision holds all of a component's values that matter.
const SLOPES: RangeInclusive<f64> = 1e-15..=1e15;

pub struct Components<'a> {
    /// Hᵀ.
    pub h: Panel<'a, f64>,
    /// For each in its given order: its place in the sorted one, and the inverse of its slope.
    pub places: Vec<(usize, f32)>,
    /// In the sorted order: that inverse, and the share of the slope that is not penalty.
    pub scales: Vec<f64>,
    pub unpenalised: Vec<f64>,
    /// For each column, unless all are.
    pub is_seen: Option<Vec<bool>>,
}

impl<'a> Components<'a> {
    /// None unless the objective is linear but for its logarithms.
    pub fn new(h: Panel<'a, f64>, setting: &Setting) -> Option<Self> {
        let (sums, penalty, k) = (setting.sums?, setting.penalty, h.width());
        let slope = |a: usize| sums[a] + penalty.l1[a];
        let suits = |a| penalty.l2[a] == 0.0 && (sums[a] == 0.0 || SLOPES.contains(&slope(a)));
        if !setting.loss.has_constant_denominator() || !(0..k).all(suits) {
            return None;
        }
        let scale = |a: usize| if sums[a] > 0.0 { slope(a).recip() } else { 0.0 };
        let (scales, mut places) = (Vec::from_iter((0..k).map(scale)), vec![(0, 0.0); k]);
        setting.order.0.iter().enumerate().for_each(|(at, &a)| places[a] = (at, scales[at] as f32));
        let unpenalised = sums.iter().zip(&scales).map(|(sum, scale)| sum * scale).collect();
        let is_seen = Vec::from_iter((0..h.rows()).map(|j| !is_unseen(setting.loss, h.row(j))));
        let is_seen = is_seen.contains(&false).then_some(is_seen);
        Some(Self { h, places, scales, unpenalised, is_seen })
    }
}
