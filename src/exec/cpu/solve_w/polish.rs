//! The end of a search whose Hessian is singular, or nearly so: Newton steps as weighted least
//! squares, which keep twice the digits and choose the shortest w where many fit.

use super::newton::Search;
use super::point::{Point, Setting};
use super::qr::Qr;
use super::shortest::Shortest;
use crate::kernels::{combine, dots, model_change, row_gradient, row_loss};
use crate::matrix::{Weighted, padded};
use crate::model::{Divergence, Terms};
use crate::runtime::{Result, Workers, zeros};

const MAX_STEPS: usize = 60;
/// A step that changes the model by no more than this share is the last: with the true curvature,
/// whose error is the step's square, and with a bound on it.
const LAST_CHANGE: (f64, f64) = (1e-8, 1e-12);
/// A step that changes the model by no more than this share needs no check.
const SAFE_CHANGE: f64 = 1e-3;
/// A step shrinks the model in no positive entry below this share.
const SHRINKAGE: f64 = 0.2;
/// An entry whose own minimum seems this many times its model away counts as linear.
const FLAT: f64 = 4.0;
/// A component at zero whose numerator is below this share of its denominator stays there.
const HELD: f64 = 0.999;
/// The result is dropped if it raises the objective by more than this share of its terms.
const ROUNDING: f64 = 1e-12;

/// One thread's buffers, which are made when a row first needs them.
pub struct Polish {
    longest: usize,
    steps: Option<Box<Steps>>,
}

impl Polish {
    pub fn new(longest: usize) -> Self {
        Self { longest, steps: None }
    }

    /// Moves the search's trial point to the shortest optimum.
    pub fn finish(
        &mut self,
        search: &mut Search,
        setting: &Setting,
        workers: &Workers,
    ) -> Result<()> {
        let steps = match self.steps.take() {
            Some(steps) => steps,
            None => Box::new(Steps::new(search.trial.w.len(), self.longest)?),
        };
        let (x, unit) = (search.x.view(), search.statistics.least_positive);
        let row = Row { x, unvisited: &search.linear, barred: &search.barred, unit, setting };
        self.steps.insert(steps).run(&row, &mut search.trial, workers)
    }
}

struct Row<'a> {
    x: Weighted<&'a [f64]>,
    /// The slope of the loss over the entries that x leaves out.
    unvisited: &'a [f64],
    /// The components that stay at zero.
    barred: &'a [usize],
    /// The least positive x, against which the model is measured where x is zero.
    unit: f64,
    setting: &'a Setting<'a>,
}

struct Steps {
    qr: Qr,
    shortest: Shortest,
    point: Point,
    /// The minimum of the quadratic model at `point`.
    aim: Point,
    /// For each entry, at the last point evaluated.
    numerator: Vec<f64>,
    denominator: Vec<f64>,
    spare: Vec<f64>,
    /// The entries that have a curvature, with its root; their targets; and those in Q's terms.
    curved: Vec<(usize, f64)>,
    target: Vec<f64>,
    reduced: Vec<f64>,
    /// The components that may be positive, in order; their linear terms, norms and minimum.
    used: Vec<usize>,
    of_used: [Vec<f64>; 3],
}

impl Steps {
    fn new(k: usize, longest: usize) -> Result<Self> {
        let stride = padded::<f64>(longest);
        Ok(Self {
            qr: Qr::new(longest + k, k)?,
            shortest: Shortest::new(k, k)?,
            point: Point::new(k, stride)?,
            aim: Point::new(k, stride)?,
            numerator: zeros(stride)?,
            denominator: zeros(stride)?,
            spare: zeros(stride)?,
            curved: Vec::new(),
            target: Vec::new(),
            reduced: vec![0.0; k],
            used: Vec::new(),
            of_used: [(); 3].map(|()| vec![0.0; k]),
        })
    }

    fn run(&mut self, row: &Row, found: &mut Point, workers: &Workers) -> Result<()> {
        let last = if row.setting.is_convex() { LAST_CHANGE.0 } else { LAST_CHANGE.1 };
        self.point.w.copy_from_slice(&found.w);
        self.used.clear();
        self.used.extend((0..found.w.len()).filter(|&a| found.w[a] > 0.0));
        self.evaluate(row);
        self.widen(row);
        let ((objective, size), mut before) = (self.objective(row), f64::INFINITY);
        for _ in 0..MAX_STEPS {
            self.weigh_entries(row);
            self.find_aim(row, workers)?;
            let change = row.change(&self.point.model, &self.aim.model);
            let share = if change <= SAFE_CHANGE { 1.0 } else { self.gaining_share(row) };
            for (w, aim) in self.point.w.iter_mut().zip(&self.aim.w) {
                *w = (1.0 - share) * *w + share * aim;
            }
            self.evaluate(row);
            // Small steps that have ceased to shrink are rounding error.
            let has_stalled =
                (before..=SAFE_CHANGE * SAFE_CHANGE).contains(&change) || share == 0.0;
            if !self.widen(row) && (change <= last || has_stalled) {
                break;
            }
            before = change;
            workers.check()?;
        }
        if self.objective(row).0 <= objective + ROUNDING * size
            && self.point.w.iter().all(|w| w.is_finite())
        {
            std::mem::swap(found, &mut self.point);
        }
        Ok(())
    }

    /// Sets the model at `point`, and each entry's gradient.
    fn evaluate(&mut self, row: &Row) {
        combine(&mut self.point.model, row.setting.basis, &self.point.w, &self.used);
        row.gradient(&self.point.model, &mut self.numerator, &mut self.denominator);
    }

    /// The objective at `point`, and the size of the terms that make it.
    fn objective(&self, row: &Row) -> (f64, f64) {
        let (Point { w, model, .. }, Setting { basis, penalty, terms, .. }) =
            (&self.point, row.setting);
        let penalty_value =
            |a: usize| w[a] * (row.unvisited[a] + penalty.l1[a] + 0.5 * penalty.l2[a] * w[a]);
        let objective = row_loss(*terms, (row.x, model, basis.width()), model, 0.0)
            + (0..w.len()).map(penalty_value).sum::<f64>();
        let size = (0..basis.width()).map(|j| model[j] * (self.numerator[j] + self.denominator[j]));
        (objective, objective.abs() + size.sum::<f64>())
    }

    /// Adds to `used` the components whose gradient at `point` does not clearly hold them at zero.
    /// True if there were any.
    fn widen(&mut self, row: &Row) -> bool {
        let (Point { w, numerator, denominator, .. }, Setting { basis, penalty, .. }) =
            (&mut self.point, row.setting);
        dots(numerator, *basis, &self.numerator);
        dots(denominator, *basis, &self.denominator);
        let known = self.used.len();
        for a in (0..w.len()).filter(|a| !row.barred.contains(a)) {
            let is_held = numerator[a] < HELD * (denominator[a] + row.unvisited[a] + penalty.l1[a]);
            if (w[a] > 0.0 || !is_held) && self.used[..known].binary_search(&a).is_err() {
                self.used.push(a);
            }
        }
        self.used.sort_unstable();
        self.used.len() > known
    }

    /// Writes the quadratic model at `point` as weighted squares, with the linear rest in `spare`.
    fn weigh_entries(&mut self, row: &Row) {
        let (basis, divergence) = (row.setting.basis, row.setting.terms.divergence);
        let (beta, (of_numerator, of_denominator)) =
            (divergence.beta(), divergence.curvature_mixture());
        // At an x of zero the curvature tends to infinity or to nothing as y vanishes.
        let floor = row.unit * f64::EPSILON.powf(1.0 / (beta - 1.0).max(1.0));
        let root_at_floor = floor.powf(0.5 * beta - 1.0) * (beta - 1.0).sqrt();
        self.curved.clear();
        self.target.clear();
        self.spare[..basis.stride()].fill(0.0);
        if divergence.is_of_residual() {
            let terms = Terms { as_squares: true, ..row.setting.terms };
            let entries = (row.x, &self.point.model[..], basis.width());
            row_gradient(terms, entries, &mut self.numerator, &mut self.denominator);
        }
        for j in (0..basis.width()).filter(|&j| !row.x.values[j].is_nan()) {
            let (y, numerator, denominator) =
                (self.point.model[j], self.numerator[j], self.denominator[j]);
            if divergence.is_of_residual() {
                self.curved.push((j, denominator.sqrt()));
                self.target.push(denominator.sqrt() * row.x.values[j]);
                continue;
            }
            // y times the curvature or, where the loss is not convex enough, a bound on it.
            let bend = (of_numerator * numerator + of_denominator * denominator)
                .max(numerator.min(denominator));
            let is_vanishing =
                row.x.values[j] == 0.0 && divergence.is_smooth_on_zeros() && y < floor;
            let root = if is_vanishing {
                root_at_floor * row.x.weight(j).sqrt()
            } else {
                bend.sqrt() / y.sqrt()
            };
            let is_flat = !root.is_normal() || (denominator - numerator).abs() > FLAT * bend;
            self.spare[j] = if is_flat { denominator - numerator } else { 0.0 };
            if root.is_normal() {
                self.curved.push((j, root));
                self.target
                    .push(root * y + if is_flat { 0.0 } else { (numerator - denominator) / root });
            }
        }
    }

    /// Minimises the quadratic model over the components in use.
    fn find_aim(&mut self, row: &Row, workers: &Workers) -> Result<()> {
        let Setting { basis, penalty, norms, .. } = *row.setting;
        let [linear, own_norms, minimum] =
            self.of_used.each_mut().map(|all| &mut all[..self.used.len()]);
        dots(&mut self.aim.denominator, basis, &self.spare);
        // The L2 penalty is the error in a further entry for each component, whose target is zero.
        let (count, k) = (self.curved.len(), self.used.len());
        let height = count + if penalty.l2.iter().any(|&l2| l2 > 0.0) { k } else { 0 };
        let mut columns = self.qr.columns(height, k);
        for (at, &a) in self.used.iter().enumerate() {
            linear[at] = self.aim.denominator[a] + row.unvisited[a] + penalty.l1[a];
            own_norms[at] = norms[a];
            let ((own, further), component) =
                (columns.row_mut(at).split_at_mut(count), basis.row(a));
            own.iter_mut()
                .zip(&self.curved)
                .for_each(|(own, &(j, root))| *own = root * component[j]);
            further.iter_mut().skip(at).take(1).for_each(|entry| *entry = penalty.l2[a].sqrt());
        }
        let factors = self.qr.factorize(workers)?;
        self.target.resize(factors.q.stride(), 0.0);
        let reduced = &mut self.reduced[..factors.q.rows()];
        dots(reduced, factors.q, &self.target);
        self.shortest.solve((factors, own_norms), (reduced, linear), minimum, workers)?;
        self.aim.w.fill(0.0);
        self.used.iter().zip(&*minimum).for_each(|(&a, &value)| self.aim.w[a] = value);
        combine(&mut self.aim.model, basis, &self.aim.w, &self.used);
        Ok(())
    }

    /// How much of the step to take. It is judged by the gradient, since a loud entry's rounding error
    /// would hide all that the others add to the loss.
    fn gaining_share(&mut self, row: &Row) -> f64 {
        let (old, new, penalty) = (&self.point, &self.aim, row.setting.penalty);
        let (least, _) = model_change((row.x, &old.model, row.setting.basis.width()), &new.model);
        let mut slope = |share: f64| {
            let entries = 0..row.setting.basis.width();
            for j in entries.clone() {
                self.spare[j] = (1.0 - share) * old.model[j] + share * new.model[j];
            }
            row.gradient(&self.spare, &mut self.numerator, &mut self.denominator);
            let of_entry = |j: usize| {
                (self.denominator[j] - self.numerator[j]) * (new.model[j] - old.model[j])
            };
            let of_component = |a: usize| {
                let w = (1.0 - share) * old.w[a] + share * new.w[a];
                (row.unvisited[a] + penalty.l1[a] + penalty.l2[a] * w) * (new.w[a] - old.w[a])
            };
            entries.map(of_entry).chain((0..old.w.len()).map(of_component)).sum::<f64>()
        };
        // Above β = 2 an entry's slope vanishes with its model, which may therefore go to zero.
        let is_held = least < SHRINKAGE && !row.setting.terms.divergence.is_flat_at_zero();
        let longest = if is_held { (1.0 - SHRINKAGE) / (1.0 - least) } else { 1.0 };
        let bound = 0.5 * slope(0.0).abs();
        let mut shares = (0..30).map(|halvings| longest * 0.5_f64.powi(halvings));
        shares.find(|&share| slope(share) <= bound).unwrap_or(0.0)
    }
}

impl Row<'_> {
    /// The largest change of an entry's model, as a share of that over which its curvature holds.
    fn change(&self, old: &[f64], new: &[f64]) -> f64 {
        let divergence = self.setting.terms.divergence;
        let reach = |j: usize| match self.x.values[j] {
            _ if matches!(divergence, Divergence::Huber(_)) => old[j].max(self.unit),
            x if x > 0.0 && divergence.is_steep_at_zero() => old[j],
            x if x > 0.0 && divergence.is_flat_at_zero() => old[j].max(x),
            0.0 if divergence.is_smooth_on_zeros() && !divergence.is_squared() => {
                old[j].max(self.unit)
            }
            _ => f64::INFINITY,
        };
        let changes = (0..self.setting.basis.width()).map(|j| (new[j] - old[j]).abs() / reach(j));
        changes.fold(0.0, f64::max)
    }

    fn gradient(&self, model: &[f64], numerator: &mut [f64], denominator: &mut [f64]) {
        let (terms, basis) = (self.setting.terms, self.setting.basis);
        row_gradient(terms, (self.x, model, basis.width()), numerator, denominator);
        if terms.divergence.has_unit_denominator() {
            for (j, denominator) in denominator[..basis.width()].iter_mut().enumerate() {
                *denominator = if self.x.values[j].is_nan() { 0.0 } else { self.x.weight(j) };
            }
        }
    }
}
