//! Extrapolation that backs off when the objective rises (Ang and Gillis 2019).

use super::Reached;

/// It starts at this size and grows with each success, up to a ceiling. A failure divides it by the
/// setback and lowers the ceiling, which recovers more slowly.
const FIRST_SIZE: f64 = 0.5;
const GROWTH: f64 = 1.05;
const SETBACK: f64 = 1.5;
const RECOVERY: f64 = 1.01;
/// Below this size, a rise of the objective is no longer put down to it.
const SLIGHT: f64 = 0.05;

pub struct Extrapolation {
    pub size: f64,
    ceiling: f64,
    /// Whether the next step is a plain one, which cannot fail.
    is_paused: bool,
    /// The loss and the objective of the last step that was kept.
    kept: Option<(f64, f64)>,
}

impl Default for Extrapolation {
    fn default() -> Self {
        Self { size: FIRST_SIZE, ceiling: 1.0, is_paused: true, kept: None }
    }
}

impl Extrapolation {
    /// How far the next W is carried on.
    pub fn of_w(&self) -> f64 {
        if self.is_paused { 0.0 } else { self.size }
    }

    /// Whether to keep a step to this loss and objective, and where the descent then stands.
    pub fn judge(&mut self, loss: f64, objective: f64) -> (bool, Reached) {
        let better = self.kept.filter(|&(_, best)| objective > best);
        if let Some((loss, objective)) = better.filter(|_| !self.is_paused) {
            (self.size, self.ceiling, self.is_paused) = (self.size / SETBACK, self.size, true);
            return (false, Reached { loss, objective, is_progress: false });
        }
        // A plain step from a spoilt W may end a little above, and be on its way.
        let is_progress = better.is_none() || self.size < SLIGHT;
        *self = Self {
            size: (self.size * GROWTH).min(self.ceiling),
            ceiling: (self.ceiling * RECOVERY).min(1.0),
            is_paused: false,
            kept: Some((loss, objective)),
        };
        (true, Reached { loss, objective, is_progress })
    }
}
