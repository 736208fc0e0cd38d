//! One row's optimum: a few multiplicative steps bring it near, and projected Newton ends it.
//!
//! A search never evaluates a point itself. It names a trial point and waits for the gradient there,
//! so that the searches of many dense rows can share each pass over H.

use super::hessian::{Curved, Hessian, Workspace};
use super::point::{Point, RowValues, Setting};
use super::task::leave_out_unseen;
use crate::kernels::{combine, curvatures, dots, model_change, row_loss, scan};
use crate::matrix::{Statistics, padded};
use crate::model::{Divergence, Mask, Terms};
use crate::runtime::Result;

/// Multiplicative steps before the first of Newton's, and the momentum of those in the middle.
const WARM_STEPS: usize = 7;
pub const MOMENTUM: f64 = 0.6;
/// Newton's steps cost the square of the components in use, so many components get more
/// multiplicative steps. Those still shrinking below this share of an even one then drop out.
const LONG_MOMENTUM: f64 = 0.85;
pub const FADING: f64 = 0.3;
/// An entry of a guess below this share of an even one is taken to be on its way to zero.
pub const FAINT: f64 = 0.01;
/// A guess is dropped if it leaves a component that should be this many times larger.
const FAR: f64 = 8.0;
const MAX_STEPS: usize = 200;
/// Steps after which a row is hard enough to need its Hessian in full precision.
const ROUGH_STEPS: usize = 12;
/// A row is solved when no gradient exceeds this share of its positive part.
pub const TOLERANCE: f64 = 2e-11;
/// The same where a small pivot of the Hessian magnifies what is left.
pub const STRICT_TOLERANCE: f64 = 2e-13;
/// A last step that changes no entry by more than this share needs no check.
const SLIGHT: f64 = 1e-4;
/// A step shrinks the model in no positive entry below this share: from there Newton's is slow.
pub const SHRINKAGE: f64 = 0.2;
/// A Newton step that keeps this share of the model in each entry lowers a Kullback-Leibler loss.
const SAFE_SHRINKAGE: f64 = 0.55;
/// Within these relative changes of the model, the slope at a step's start tells whether it gains,
/// and the mean of the slopes at both ends does.
const LINEAR_CHANGE: f64 = 1e-3;
const QUADRATIC_CHANGE: f64 = 0.3;
/// A Hessian is kept while each step leaves at most this share of the violation.
const KEPT_WHILE: f64 = 0.2;
/// A step that multiplies the model by more than this started far from the right scale.
const LEAP: f64 = 1.5;
/// A rise of the objective by this share is rounding error.
const ROUNDING: f64 = 1e-14;
const MAX_HALVINGS: i32 = 30;

/// What the trial point is.
#[derive(Clone, Copy)]
enum Stage {
    Guess,
    /// No worse than the point before, with this many multiplicative steps to follow.
    Safe(usize),
    /// The minimum of the quadratic model.
    Newton,
    Optimum,
}

/// More only where the loss is convex: elsewhere the way taken decides which optimum is found.
fn warm_steps(setting: &Setting) -> usize {
    WARM_STEPS.max(if setting.is_convex() { 5 * setting.norms.len().isqrt() / 4 } else { 0 })
}

/// The part of its last factor that a multiplicative step repeats: `velocity^momentum`, by its Padé
/// approximant.
pub fn carried(velocity: f64, momentum: f64) -> f64 {
    let (sum, step) = (velocity + 1.0, momentum * (velocity - 1.0));
    if momentum > 0.0 { (sum + step) / (sum - step) } else { 1.0 }
}

pub struct Search {
    pub x: RowValues,
    /// Its `w` is to be evaluated: the caller fills in the rest, the denominator only if β is not 1.
    pub trial: Point,
    point: Point,
    stage: Stage,
    steps: usize,
    /// At `point`.
    violation: f64,
    /// At the last point that was accepted.
    has_tie: bool,
    /// Whether the row has so few entries that it is left to a polish.
    is_short: bool,
    /// Its sum is that of the positive entries, with their weights.
    pub statistics: Statistics,
    /// Each component's sum over the observed entries.
    observed: Vec<f64>,
    /// The slope of the loss over the entries that are not visited.
    pub linear: Vec<f64>,
    /// The factor of each entry's last multiplicative step.
    velocity: Vec<f64>,
    hessian: Hessian,
    /// The components that the row's mask holds at zero.
    pub barred: Vec<usize>,
}

impl Search {
    pub fn new(k: usize, longest: usize, is_weighted: bool) -> Result<Self> {
        let (x, entries) = (RowValues::new(longest, is_weighted)?, padded::<f64>(longest));
        Ok(Self {
            x,
            trial: Point::new(k, entries)?,
            point: Point::new(k, entries)?,
            stage: Stage::Guess,
            steps: 0,
            violation: 0.0,
            has_tie: false,
            is_short: false,
            statistics: Statistics::default(),
            observed: vec![0.0; k],
            linear: vec![0.0; k],
            velocity: vec![0.0; k],
            hessian: Hessian::new(k)?,
            barred: Vec::new(),
        })
    }

    /// Starts on the row that `x` holds, from `guess` if there is one.
    pub fn begin(&mut self, setting: &Setting, guess: Option<&[f64]>, mask: Mask) {
        self.steps = 0;
        self.bar(setting, mask);
        self.sum_components(setting);
        self.is_short = self.has_few_entries(setting);
        self.barred.iter().for_each(|&a| self.observed[a] = 0.0);
        let least = FAINT * self.statistics.sum / self.observed.len() as f64;
        for (a, w) in guess.into_iter().flat_map(|guess| setting.order.sorted(guess)).enumerate() {
            let is_kept = self.observed[a] > 0.0 && w * (self.observed[a] + self.linear[a]) > least;
            self.trial.w[a] = if is_kept { w } else { 0.0 };
        }
        if guess.is_some() && !self.is_short && self.trial.w.iter().any(|&w| w > 0.0) {
            self.stage = Stage::Guess;
        } else {
            self.start_evenly(setting);
        }
    }

    /// With far fewer entries than components, a Hessian is singular and costs the cube of the
    /// components, where a polish ends a squared error in one step that is in proportion to them.
    fn has_few_entries(&self, setting: &Setting) -> bool {
        let entries = setting.basis.width() as f64 - self.statistics.nans;
        setting.breaks_ties
            && 2.0 * entries <= self.observed.len() as f64
            && setting.terms.divergence.is_squared()
            && setting.penalty.l2.iter().all(|&l2| l2 == 0.0)
    }

    /// Lists the components that `mask` denies, and leaves out the entries that only they have.
    fn bar(&mut self, setting: &Setting, mask: Mask) {
        let (order, Point { w, model, .. }) = (&setting.order.0, &mut self.trial);
        self.barred.clear();
        self.barred.extend((0..mask.width()).filter(|&at| !mask.allows(0, order[at])));
        if !self.barred.is_empty() {
            let allowed = Vec::from_iter((0..w.len()).filter(|&at| mask.allows(0, order[at])));
            w.fill(1.0);
            combine(model, setting.basis, w, &allowed);
            let mut x = self.x.0.values.view_mut();
            leave_out_unseen(
                setting.terms.divergence,
                &mut x.values_mut()[..setting.basis.width()],
                model,
            );
        }
    }

    fn sum_components(&mut self, setting: &Setting) {
        let (x, entries) = (self.x.view(), setting.basis.width());
        self.statistics = scan(&x.values[..entries]);
        if x.weights.is_some() || self.statistics.least < 0.0 {
            self.statistics.sum = (0..entries).map(|j| x.weight(j) * x.values[j].max(0.0)).sum();
        }
        let is_whole = self.statistics.nans == 0.0 && x.weights.is_none();
        match setting.sums {
            Some(sums) if !setting.skips_zeros && is_whole => {
                self.observed.copy_from_slice(sums);
            }
            _ => {
                // The curvature of a squared error is the weight of each observed entry.
                let (is_observed, squared) =
                    (&mut self.trial.model, Terms::exact::<f64>(Divergence::Frobenius));
                curvatures(is_observed, squared, (x, x.values, entries), (0.0, 1.0));
                dots(&mut self.observed, setting.basis, is_observed);
            }
        }
        if let Some(sums) = setting.sums.filter(|_| setting.skips_zeros) {
            for a in 0..sums.len() {
                self.linear[a] = (sums[a] - self.observed[a]).max(0.0);
            }
        }
    }

    /// Gives each component an equal share of the row's total.
    fn start_evenly(&mut self, setting: &Setting) {
        let share = self.statistics.sum / self.observed.len() as f64;
        for (a, &observed) in self.observed.iter().enumerate() {
            self.trial.w[a] =
                if observed > 0.0 { share / (observed + self.linear[a]) } else { 0.0 };
        }
        self.velocity.fill(1.0);
        let is_zero = self.trial.w.iter().all(|&w| w == 0.0);
        let is_left = is_zero || self.is_short;
        self.stage = if is_left { Stage::Optimum } else { Stage::Safe(warm_steps(setting)) };
    }

    /// Takes in the evaluated trial point, and sets the next. False once `trial` is the optimum.
    pub fn advance(&mut self, setting: &Setting, workspace: &mut Workspace) -> bool {
        let (Point { w, numerator, denominator, .. }, penalty) = (&mut self.trial, setting.penalty);
        for a in 0..w.len() {
            let of_entries = if setting.terms.divergence.has_unit_denominator() {
                self.observed[a]
            } else {
                denominator[a]
            };
            denominator[a] = of_entries + self.linear[a] + penalty.l1[a] + penalty.l2[a] * w[a];
        }
        for &a in &self.barred {
            (numerator[a], denominator[a]) = (0.0, 1.0);
        }
        match self.stage {
            Stage::Optimum => return false,
            Stage::Guess
                if numerator
                    .iter()
                    .zip(&*denominator)
                    .any(|(&numerator, &denominator)| numerator > FAR * denominator) =>
            {
                self.start_evenly(setting);
            }
            Stage::Guess | Stage::Safe(0) => return self.newton_step(setting, workspace, false),
            Stage::Safe(left) => self.multiplicative_step(setting, left - 1),
            Stage::Newton => return self.judge_step(setting, workspace),
        }
        true
    }

    /// Whether the search has ended at the only optimum there is, and knows it to enough digits.
    pub fn is_settled(&mut self, setting: &Setting, workspace: &mut Workspace) -> bool {
        let w = &self.trial.w;
        if !setting.breaks_ties || w.iter().all(|&w| w == 0.0) {
            return true;
        }
        // Without a step there is no Hessian to ask.
        let is_decisive = if self.steps > 0 {
            self.hessian.is_decisive(w, setting, workspace)
        } else {
            w.iter().filter(|&&w| w > 0.0).count() == 1
        };
        is_decisive && !self.is_short && self.steps < MAX_STEPS && !self.has_tie
    }

    /// The loss at the optimum, without the penalties.
    pub fn loss(&self, setting: &Setting) -> f64 {
        let Point { w, model, .. } = &self.trial;
        let entries = (self.x.view(), &model[..], setting.basis.width());
        row_loss(setting.terms, entries, model, 0.0)
            + w.iter().zip(&self.linear).map(|(w, slope)| w * slope).sum::<f64>()
    }

    /// Goes on from the trial point by ratios, with momentum if more such steps are `left`.
    fn multiplicative_step(&mut self, setting: &Setting, left: usize) {
        let is_warming = self.steps == 0 && setting.terms.divergence.is_mild();
        let exponent = if is_warming { 1.0 } else { setting.loss.safe_exponent() };
        let (steps, is_long) = (warm_steps(setting), warm_steps(setting) > WARM_STEPS);
        let most = if is_long { LONG_MOMENTUM } else { MOMENTUM };
        let momentum = if is_warming && left > 0 && left + 2 < steps { most } else { 0.0 };
        let thins_out = is_warming && is_long && left == 1;
        let least = FADING * self.statistics.sum / self.observed.len() as f64;
        let Point { w, numerator, denominator, .. } = &mut self.trial;
        for (a, velocity) in self.velocity.iter_mut().enumerate() {
            let ratio = if denominator[a] > 0.0 { numerator[a] / denominator[a] } else { 0.0 };
            // Those that dropped out may have been all that some entry had.
            if is_warming && is_long && w[a] == 0.0 && ratio > FAR && self.observed[a] > 0.0 {
                (w[a], *velocity) = (least / (self.observed[a] + self.linear[a]), 1.0);
                continue;
            }
            *velocity = carried(*velocity, momentum)
                * if exponent == 1.0 { ratio } else { ratio.powf(exponent) };
            w[a] *= *velocity;
            if thins_out && ratio < 1.0 && w[a] * (self.observed[a] + self.linear[a]) < least {
                w[a] = 0.0;
            }
        }
        self.stage = Stage::Safe(left);
    }

    /// Accepts the trial point, and aims at the minimum of the quadratic model there.
    fn newton_step(&mut self, setting: &Setting, workspace: &mut Workspace, follows: bool) -> bool {
        let violation = self.trial.violation();
        self.has_tie = self.trial.has_tie(0.0);
        let is_strict = self.steps > 0 && self.hessian.has_small_pivot();
        let tolerance = if is_strict { STRICT_TOLERANCE } else { TOLERANCE };
        if violation <= tolerance || self.steps >= MAX_STEPS {
            return false;
        }
        let contraction = if follows { violation / self.violation } else { 1.0 };
        (self.violation, self.steps) = (violation, self.steps + 1);
        std::mem::swap(&mut self.point, &mut self.trial);
        let curved = Curved {
            x: self.x.view(),
            statistics: &self.statistics,
            point: &self.point,
            may_be_rough: self.steps <= ROUGH_STEPS,
        };
        let earlier = (contraction <= KEPT_WHILE).then_some(&self.trial);
        let is_found = self.hessian.minimise(setting, &curved, earlier, workspace);
        if !is_found {
            std::mem::swap(&mut self.point, &mut self.trial);
            self.multiplicative_step(setting, 0);
            return true;
        }
        self.aim(1.0);
        self.stage = Stage::Newton;
        // With the true Hessian, the error that a step leaves is about its square.
        let ends_it = (self.hessian.is_exact() && self.is_step_within(tolerance.sqrt()))
            || (violation * contraction <= tolerance && self.is_step_within(SLIGHT));
        if ends_it {
            // The gradient after this step is never looked at. It moves by powers of its size.
            let steps =
                self.trial.w.iter().zip(&self.point.w).map(|(new, old)| (new / old - 1.0).abs());
            let powers = (setting.terms.divergence.beta() - 1.0).abs()
                + (setting.terms.divergence.beta() - 2.0).abs();
            self.has_tie = self.point.has_tie(powers * steps.fold(0.0, f64::max));
            self.stage = Stage::Optimum;
            return setting.with_loss;
        }
        true
    }

    /// Puts the trial point `share` of the way to the quadratic's minimum.
    fn aim(&mut self, share: f64) {
        self.trial.w.copy_from_slice(&self.point.w);
        for (a, minimum) in self.hessian.minimum() {
            self.trial.w[a] = (1.0 - share) * self.point.w[a] + share * minimum;
        }
    }

    fn is_step_within(&self, share: f64) -> bool {
        self.trial.w.iter().zip(&self.point.w).all(|(new, old)| (new - old).abs() <= share * old)
    }

    /// Takes as much of a Newton step as lowers the objective. False once no step gains anything.
    fn judge_step(&mut self, setting: &Setting, workspace: &mut Workspace) -> bool {
        let (old, new, divergence) = (&self.point, &self.trial, setting.terms.divergence);
        let (least, greatest) =
            model_change((self.x.view(), &old.model, setting.basis.width()), &new.model);
        let change = (1.0 - least).max(greatest - 1.0);
        let slope = |a: usize| (new.w[a] - old.w[a]) * (old.gradient(a) + new.gradient(a));
        // Only under Kullback-Leibler is the loss linear where x is zero.
        let entries = setting.basis.width() as f64;
        // Huber's loss bends within a residual, which may be any small share of the model.
        let is_smooth = divergence.has_unit_denominator()
            || (self.statistics.positives + self.statistics.nans == entries
                && !divergence.is_of_residual());
        let is_downhill = || (0..old.w.len()).map(slope).sum::<f64>() < 0.0;
        let is_gain = divergence.is_squared()
            || (divergence.has_unit_denominator() && least >= SAFE_SHRINKAGE)
            || (is_smooth && change <= LINEAR_CHANGE)
            || (is_smooth && change <= QUADRATIC_CHANGE && is_downhill())
            || (self.is_step_within(LINEAR_CHANGE) && !divergence.is_of_residual());
        let is_held = least < SHRINKAGE && !divergence.is_of_residual();
        let longest = if is_held { (1.0 - SHRINKAGE) / (1.0 - least) } else { 1.0 };
        // Where the gradient cannot judge a small step, rounding must not refuse it.
        let slack = if is_smooth { 0.0 } else { ROUNDING };
        let share = if is_gain { Some(1.0) } else { self.gaining_share(setting, longest, slack) };
        match share.filter(|_| !self.is_step_within(1e-14)) {
            // Far from its scale, a component gets there sooner by ratios.
            Some(1.0) if greatest > LEAP && !divergence.is_of_residual() => {
                self.multiplicative_step(setting, 0);
            }
            Some(1.0) => return self.newton_step(setting, workspace, true),
            Some(share) => {
                self.aim(share);
                self.stage = Stage::Safe(1);
            }
            None => {
                self.aim(0.0);
                if self.hessian.is_exact() {
                    self.stage = Stage::Optimum;
                } else {
                    (self.stage, self.steps) = (Stage::Safe(0), self.steps.max(ROUGH_STEPS));
                }
            }
        }
        true
    }

    /// The first of `longest`, its half, and so on, at which the objective is no higher.
    fn gaining_share(&self, setting: &Setting, longest: f64, slack: f64) -> Option<f64> {
        let (old, new, penalty) = (&self.point, &self.trial, setting.penalty);
        let entries = (self.x.view(), &old.model[..], setting.basis.width());
        let objective = |share: f64| {
            let penalty_value = |a: usize| {
                let w = (1.0 - share) * old.w[a] + share * new.w[a];
                w * (self.linear[a] + penalty.l1[a] + 0.5 * penalty.l2[a] * w)
            };
            row_loss(setting.terms, entries, &new.model, share)
                + (0..old.w.len()).map(penalty_value).sum::<f64>()
        };
        let before = objective(0.0) * (1.0 + slack);
        let mut shares = (0..MAX_HALVINGS).map(|halvings| longest * 0.5_f64.powi(halvings));
        shares.find(|&share| objective(share) <= before)
    }
}
