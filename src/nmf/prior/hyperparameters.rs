//! The dispersion and the priors' means and concentrations, and how the evidence moves them.

use crate::matrix::Tallies;
use crate::model::Prior;

/// The concentrations' range: from a factor that is nearly all zeros to one that varies by 3%.
const CONCENTRATIONS: (f64, f64) = (0.01, 1e3);
/// The most of a concentration that goes to the barrier, whose Gamma density has the long tail of
/// counts. The rest goes to the spring, since a narrow factor, such as a user's bias, has no skew.
const BARRIER: f64 = 3.0;
/// The factor by which an update may change a concentration grows by this much with each. A
/// component that is made narrow before it has found its part of X never finds it.
const RAMP: f64 = 0.015;
/// The most that one update multiplies or divides a concentration by.
const STRIDE: f64 = 2.0;
/// The least mean, where X is of order 1 and H of unit length. It keeps an unused component within
/// the range of single precision.
const LEAST_MEAN: f64 = 1e-10;

/// The most that a tether shrinks a row that has the column. H grows to make up for that with every
/// update, so a stronger one would drive W's mean to its floor.
const TETHER: f64 = 0.01;
/// The share of a component's curvature that is left once the others have stood in for it.
const UNSHARED: f64 = 0.1;

/// The prior of one factor.
pub struct Side {
    pub means: Vec<f64>,
    pub concentrations: Vec<f64>,
    /// What one of the factor's rows counts for, in the unit of the sample weights.
    pub weight: f64,
    /// The components before this one are known, and have no prior.
    pub first_free: usize,
}

/// For each column of a factor, the sums of `u - 1 - ln u` and `½ (u - 1)²` about its own mean.
pub type Deviations = Vec<[f64; 2]>;

/// The barrier and the spring that make up a concentration.
fn parts(concentration: f64) -> [f64; 2] {
    let barrier = concentration.min(BARRIER);
    [barrier, concentration - barrier]
}

impl Side {
    pub fn set_means(&mut self, means: impl IntoIterator<Item = f64>) {
        for (mean, new) in self.means.iter_mut().zip(means).filter(|(_, new)| new.is_finite()) {
            *mean = new.max(LEAST_MEAN);
        }
    }

    /// From the sums about any other mean.
    pub fn centred([rows, excesses, deviances, squares]: &Tallies<4>) -> Deviations {
        let of_column = |a: usize| {
            let excess = (excesses[a] / rows[a]).max(f64::EPSILON - 1.0);
            let deviance = deviances[a] - rows[a] * (excess - excess.ln_1p());
            let squares = (squares[a] - rows[a] * excess * excess) / (1.0 + excess).powi(2);
            [deviance.max(0.0), 0.5 * squares.max(0.0)]
        };
        (0..excesses.len()).map(of_column).collect()
    }

    /// Minus the logarithm of a component's prior density, from its peak.
    fn surprise(&self, a: usize, deviations: &Deviations) -> f64 {
        let ([barrier, spring], [deviance, squares]) =
            (parts(self.concentrations[a]), deviations[a]);
        barrier * deviance + spring * squares
    }

    /// The sum of a value for each component that has a prior.
    fn total(&self, value: impl Fn(usize) -> f64) -> f64 {
        self.weight * (self.first_free..self.means.len()).map(value).sum::<f64>()
    }
}

/// What the objective needs to know of a pair of factors, under any hyperparameters.
#[derive(Clone)]
pub struct Point {
    pub loss: f64,
    /// Of W and of H.
    pub deviations: [Deviations; 2],
}

pub struct Hyperparameters {
    pub dispersion: f64,
    /// Its range: from where rounding would hide the prior, to the dispersion about the columns' means.
    pub dispersions: (f64, f64),
    /// How many entries are observed, with the sample weights.
    pub observed: f64,
    /// For W and for H.
    pub sides: [Side; 2],
    /// What W's springs get beside their share of the concentrations, in the unit of the loss.
    pub tethers: Vec<f64>,
    pub updates: u32,
}

impl Hyperparameters {
    pub fn priors(&self) -> [Prior; 2] {
        let mut priors =
            self.sides.each_ref().map(|Side { means, concentrations, weight, .. }| {
                let scaled = |&concentration: &f64| {
                    parts(concentration).map(|part| part * self.dispersion * weight).into()
                };
                let (barriers, springs) =
                    concentrations.iter().map::<(f64, f64), _>(scaled).unzip();
                Prior { means: means.clone(), barriers, springs }
            });
        priors[0].springs.iter_mut().zip(&self.tethers).for_each(|(spring, more)| *spring += more);
        priors
    }

    /// The loss and the priors' penalties.
    pub fn penalised(&self, point: &Point) -> f64 {
        let of_side = |(side, sums): (&Side, &Deviations)| side.total(|a| side.surprise(a, sums));
        let surprise = self.sides.iter().zip(&point.deviations).map(of_side).sum::<f64>();
        let tethers = self.tethers.iter().zip(&point.deviations[0]);
        let pull = tethers.map(|(tether, [_, squares])| tether * squares).sum::<f64>();
        point.loss + self.dispersion * surprise + pull
    }

    /// The loss that a model with no free parameter would need to have as much evidence.
    pub fn objective(&self, point: &Point, evidence: &[Tallies<3>; 2]) -> f64 {
        let occam = (self.total(evidence, 2) / self.observed).min(200.0).exp();
        self.penalised(point).max(0.5 * self.observed * self.dispersions.0) * occam
    }

    /// `MacKay`'s fixed point for the concentrations, and expectation-maximisation for the
    /// dispersion: a diagonal Hessian can count more parameters than a short row has entries.
    pub fn learn(&mut self, point: &Point, evidence: &[Tallies<3>; 2]) {
        self.updates = self.updates.saturating_add(1);
        let stride = (1.0 + RAMP * f64::from(self.updates)).min(STRIDE);
        let residual = 2.0 * point.loss / self.observed;
        let expected = residual + self.dispersion * self.total(evidence, 0) / self.observed;
        let (least, greatest) = self.dispersions;
        let most = (stride * self.dispersion).min(greatest).max(STRIDE * residual);
        self.dispersion = expected.min(most).max(least);
        for ((side, deviations), [_, determined, _]) in
            self.sides.iter_mut().zip(&point.deviations).zip(evidence)
        {
            for (a, determined) in determined.iter().enumerate() {
                let ratio =
                    determined / (2.0 * side.surprise(a, deviations)).max(f64::MIN_POSITIVE);
                let moved = side.concentrations[a] * ratio.clamp(stride.recip(), stride);
                side.concentrations[a] = moved.clamp(CONCENTRATIONS.0, CONCENTRATIONS.1);
            }
        }
    }

    /// A component that rests on one column is all but free in a row that lacks it, and would grow
    /// there without bound to fit an outlier elsewhere. So its spring, which all rows share, makes up
    /// what holds it in such a row to a share of that column's curvature, which grows with the misfit.
    pub fn tether(&mut self, curvatures: &[[f64; 2]]) {
        let share = (self.dispersion / self.dispersions.1).min(TETHER);
        for (tether, &[most, all]) in self.tethers.iter_mut().zip(curvatures) {
            *tether = (share * most - UNSHARED * (all - most)).max(0.0);
        }
    }

    /// One of the sums of the evidence, over both factors.
    fn total(&self, evidence: &[Tallies<3>; 2], which: usize) -> f64 {
        self.sides.iter().zip(evidence).map(|(side, sums)| side.total(|a| sums[which][a])).sum()
    }
}
