//! The quick way to a sparse row's Kullback-Leibler optimum, which serves where that is the only one.
//!
//! With the row scaled to sum to 1 and each component to a slope of 1, the objective is
//! `Σ v - Σ x ln y`. Multiplicative steps bring v near, and quasi-Newton steps from one rough Hessian
//! end it, as a rule. A row that does not meet the conditions for an optimum by then, in full
//! precision, is left to a [`Search`](super::newton::Search).

mod components;
mod entries;
mod tableau;

use super::newton::{FADING, FAINT, MOMENTUM, SHRINKAGE, STRICT_TOLERANCE, TOLERANCE, carried};
use super::point::{Setting, TIED};
use crate::kernels::weighted_gram;
use crate::matrix::Indices;
use crate::runtime::{Result, Workers};
pub use components::Components;
use entries::Entries;
use tableau::Tableau;

/// Multiplicative steps from a guess and from an even start, which gets one more for so many components.
const GUESS_STEPS: usize = 1;
const EVEN_STEPS: usize = 8;
const COMPONENTS_PER_STEP: usize = 24;
/// A component at zero with a greater ratio is brought back: some entry may have had no other.
const STARVED: f64 = 2.0;
/// One with a greater ratio than this is far from its scale, and gets there sooner by ratios.
const FAR: f64 = 1.3;
/// A Hessian covers those at zero from this ratio on, which may soon be wanted.
const NEARLY: f64 = 0.95;
/// It is kept while each step leaves at most this share of the violation.
const KEPT_WHILE: f64 = 0.4;
/// A point that is expected to have no greater violation becomes the anchor.
const NEAR: f64 = 3e-5;
const MAX_HESSIANS: usize = 24;
/// From this violation on, a step that is expected to meet the tolerance needs no check.
const SLIGHT: f64 = 1e-8;
/// Single precision finds a gradient to within this.
const ROUGH_ERROR: f64 = 1e-4;
/// The inflation from which the Hessian magnifies what a violation leaves.
const INFLATED: f64 = 100.0;
/// Entries times components from which a step takes long enough to need interrupting.
const LONG: usize = 1 << 16;

/// Where one Hessian has led.
enum Outcome {
    Optimum,
    /// A point that needs a new one.
    Stale,
    Undecided,
}

/// One thread's buffers.
pub struct Poisson {
    entries: Entries,
    v: Vec<f64>,
    ratios: Vec<f64>,
    velocity: Vec<f64>,
    /// The components that the Hessian covers, and the others.
    free: Vec<usize>,
    held: Vec<usize>,
    /// Over the free ones: v and the gradient, before a step and after it.
    vectors: [Vec<f64>; 4],
    tableau: Tableau,
}

impl Poisson {
    pub fn new(k: usize, longest: usize) -> Result<Self> {
        Ok(Self {
            entries: Entries::new(k, longest)?,
            v: vec![0.0; k],
            ratios: vec![0.0; k],
            velocity: vec![0.0; k],
            free: Vec::new(),
            held: Vec::new(),
            vectors: [(); 4].map(|()| vec![0.0; k]),
            tableau: Tableau::new(k)?,
        })
    }

    /// The row's optimum in the sorted order, and its loss if that is wanted, unless the row needs a search.
    pub fn solve(
        &mut self,
        (row, guess): ((Indices, &[f64]), Option<&[f64]>),
        (components, setting): (&Components, &Setting),
        workers: &Workers,
    ) -> Result<Option<(&[f64], f64)>> {
        if !self.entries.set(row, components) {
            return Ok(None);
        }
        let is_long = row.1.len() * self.v.len() > LONG;
        let check = || if is_long { workers.check() } else { Ok(()) };
        let steps = self.start(guess, components, setting);
        self.entries.evaluate_roughly(&self.v, &mut self.ratios);
        for step in 0..steps {
            let is_midway = step > 0 && step + 1 < steps;
            self.multiply(if is_midway { MOMENTUM } else { 0.0 }, is_midway && step > 1);
            check()?;
        }
        for _ in 0..MAX_HESSIANS {
            if self.ratios.iter().any(|&ratio| ratio > FAR) {
                self.multiply(0.0, false);
            }
            check()?;
            if !self.form_hessian() {
                return Ok(None);
            }
            match self.follow_hessian(components, setting) {
                Outcome::Optimum => {
                    let loss = setting
                        .with_loss
                        .then(|| self.entries.loss(&self.v, &self.ratios, components));
                    let scaled = self.v.iter_mut().zip(&components.scales);
                    scaled.for_each(|(v, scale)| *v *= self.entries.total * scale);
                    return Ok(Some((&self.v, loss.unwrap_or(0.0))));
                }
                Outcome::Stale => {}
                Outcome::Undecided => return Ok(None),
            }
        }
        Ok(None)
    }

    /// Sets v, and says how many multiplicative steps it should get.
    fn start(
        &mut self,
        guess: Option<&[f64]>,
        components: &Components,
        setting: &Setting,
    ) -> usize {
        let k = self.v.len() as f64;
        self.velocity.fill(1.0);
        if let Some(guess) = guess {
            let given = setting.order.sorted(guess).zip(&components.scales);
            for (v, (w, &scale)) in self.v.iter_mut().zip(given) {
                let share = w / (scale * self.entries.total);
                *v = if scale > 0.0 && share > FAINT / k { share.min(1.0) } else { 0.0 };
            }
            GUESS_STEPS
        } else {
            self.v.fill(k.recip());
            EVEN_STEPS + self.v.len() / COMPONENTS_PER_STEP
        }
    }

    /// A multiplicative step. If it `thins_out`, small components that are still shrinking drop out.
    fn multiply(&mut self, momentum: f64, thins_out: bool) {
        let even = (self.v.len() as f64).recip();
        let least = if thins_out { FADING * even } else { 0.0 };
        for ((v, velocity), &ratio) in self.v.iter_mut().zip(&mut self.velocity).zip(&self.ratios) {
            let factor = carried(*velocity, momentum) * ratio;
            let moved = (*v * factor).min(1.0);
            let moved = if moved < least && ratio < 1.0 { 0.0 } else { moved };
            let seed = if ratio > STARVED { FADING * even } else { 0.0 };
            (*v, *velocity) = if *v > 0.0 { (moved, factor) } else { (seed, 1.0) };
        }
        self.entries.evaluate_roughly(&self.v, &mut self.ratios);
    }

    fn form_hessian(&mut self) -> bool {
        let [v, _, gradient, _] = &mut self.vectors;
        self.free.clear();
        self.held.clear();
        for (a, &ratio) in self.ratios.iter().enumerate() {
            if ratio > NEARLY || (self.v[a] > 0.0 && ratio > 0.0) {
                (v[self.free.len()], gradient[self.free.len()]) = (self.v[a], 1.0 - ratio);
                self.free.push(a);
            } else {
                self.v[a] = 0.0;
                self.held.push(a);
            }
        }
        let (basis, curvatures) = self.entries.basis_and_curvatures();
        !self.free.is_empty()
            && self
                .tableau
                .set(&v[..self.free.len()], |out| weighted_gram(out, basis, curvatures, &self.free))
    }

    /// Takes quasi-Newton steps for as long as each gains enough.
    fn follow_hessian(&mut self, components: &Components, setting: &Setting) -> Outcome {
        let (size, mut violation, mut contraction) = (self.free.len(), self.violation(), 1.0_f64);
        // There is none until the gradient is known in full precision.
        let mut tolerance = None;
        loop {
            let expected = violation * contraction.min(1.0);
            let [v, old_v, gradient, old_gradient] =
                self.vectors.each_mut().map(|all| &mut all[..size]);
            old_v.copy_from_slice(v);
            old_gradient.copy_from_slice(gradient);
            if !self.tableau.minimise(v, gradient) {
                return Outcome::Undecided;
            }
            self.free.iter().zip(&*v).for_each(|(&a, &v)| self.v[a] = v);
            if violation <= SLIGHT && tolerance.is_some_and(|tolerance| expected <= tolerance) {
                return self.conclude(setting);
            }

            let (v, ratios, mut fall) = (&self.v, &mut self.ratios, 1.0);
            let needs_anchor = if let Some(tolerance) = tolerance {
                self.entries.evaluate_near(v, ratios) > tolerance
            } else if expected <= NEAR {
                true
            } else {
                fall = self.entries.evaluate_roughly(v, ratios);
                false
            };
            // Rounding may have hidden how large a rough violation was.
            let floor = tolerance.unwrap_or(if needs_anchor { NEAR } else { 0.0 });
            if needs_anchor {
                let is_strict = self.tableau.inflation().0 > INFLATED;
                tolerance = Some(if is_strict { STRICT_TOLERANCE } else { TOLERANCE });
                if !self.entries.anchor(v, ratios, components, setting.with_loss) {
                    return Outcome::Undecided;
                }
            }
            self.vectors[2].iter_mut().zip(&self.free).for_each(|(own, &a)| *own = 1.0 - ratios[a]);

            let before = std::mem::replace(&mut violation, self.violation());
            contraction = violation / before;
            let is_gaining = contraction <= KEPT_WHILE || violation <= floor;
            if !(is_gaining && self.greatest_held() < 1.0 - ROUGH_ERROR && fall * SHRINKAGE <= 1.0)
            {
                self.retreat(fall, tolerance.is_some());
                return Outcome::Stale;
            }
            if violation > floor || (needs_anchor && before > ROUGH_ERROR) {
                let [v, old_v, gradient, old_gradient] = &self.vectors;
                self.tableau.correct([old_v, v], [old_gradient, gradient]);
            }
        }
    }

    /// Takes back what the last step has shrunk a model too far, and ends at a rough point.
    fn retreat(&mut self, fall: f64, is_anchored: bool) {
        let is_too_far = fall * SHRINKAGE > 1.0;
        if is_too_far {
            let (share, [v, old_v, ..]) = ((1.0 - SHRINKAGE) / (1.0 - fall.recip()), &self.vectors);
            for (i, &a) in self.free.iter().enumerate() {
                self.v[a] = (1.0 - share) * old_v[i] + share * v[i];
            }
        }
        if is_too_far || is_anchored {
            self.entries.evaluate_roughly(&self.v, &mut self.ratios);
        }
    }

    fn greatest_held(&self) -> f64 {
        self.held.iter().map(|&a| self.ratios[a]).fold(0.0, f64::max)
    }

    /// The largest gradient that points inward. NaN if any is.
    fn violation(&self) -> f64 {
        let ([v, _, gradient, _], mut worst, mut sum) = (&self.vectors, 0.0, 0.0);
        for (&v, &gradient) in v.iter().zip(&gradient[..self.free.len()]) {
            let size = if v > 0.0 { gradient.abs() } else { -gradient };
            (worst, sum) = (if size > worst { size } else { worst }, sum + gradient);
        }
        if sum.is_finite() { worst } else { f64::NAN }
    }

    /// Whether the last step has ended at the only optimum, and knows it to enough digits.
    fn conclude(&mut self, setting: &Setting) -> Outcome {
        let [v, _, gradient, _] = &self.vectors;
        let has_tie = (0..self.free.len()).any(|i| v[i] == 0.0 && gradient[i] < TIED + SLIGHT);
        let is_decisive = self.tableau.inflation().1 * setting.least_eigenvalue <= 1.0;
        if is_decisive && !(has_tie && setting.breaks_ties) {
            Outcome::Optimum
        } else {
            Outcome::Undecided
        }
    }
}
