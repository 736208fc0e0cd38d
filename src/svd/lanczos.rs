//! Block Lanczos with thick restarts.

use super::krylov::Krylov;
use crate::linalg::{
    Eigen, Orthonormal, Write, combine, inner, orthonormalize, project_out, random,
};
use crate::matrix::{Factor, Panel};
use crate::runtime::{Result, Workers};

/// A block is one cache line wide, unless many vectors are wanted or a value is often repeated.
const NARROWEST: usize = 8;
/// Wanted vectors for each further line, with quick and with slow products, and the most lines.
const PER_LINE: usize = 256;
const PER_SLOW_LINE: usize = 48;
const MOST_LINES: usize = 4;
/// Blocks that the basis holds beyond twice the wanted vectors. A larger basis saves few products,
/// and every orthogonalisation and restart pays for it.
const SPARE_BLOCKS: usize = 12;
/// A restart keeps the wanted vectors, and one in this many of the others.
const KEPT_OF_SPARE: usize = 6;
/// The digits that a product is expected to gain, and the most products to wait for them.
const DIGITS_PER_PRODUCT: f64 = 1.5;
const LONGEST_WAIT: f64 = 8.0;
/// Below this share of the largest eigenvalue, a residual is rounding error.
const NOISE: f64 = 1e-14;
/// If the last value is below this share of the first, the caller may go on to smaller ones, for
/// which the vectors must be right to the last digit.
const GRADED: f64 = 1e-6;
/// Values this close, relative to their size, may hide further copies from a narrow block.
const CLUSTER: f64 = 1e-3;
/// How much closer than the tolerance an estimate of the error must be, as it is no bound.
const SAFETY_FACTOR: f64 = 10.0;

/// A symmetric positive semi-definite matrix, known by its products.
pub type Operator<'a> = dyn FnMut(&Factor<f64>) -> Result<Factor<f64>> + 'a;

/// What to look for, and how hard.
pub struct Lanczos<'a> {
    pub dimension: usize,
    pub count: usize,
    /// From [`block_width`].
    pub width: usize,
    /// The relative error allowed in each eigenvalue.
    pub tolerance: f64,
    /// The search gives up, unconverged, once a wanted value is below this share of the largest.
    pub least_share: Option<f64>,
    pub max_products: usize,
    pub seed: u64,
    /// Orthonormal eigenvectors found earlier, which the search stays orthogonal to.
    pub known: &'a [Panel<'a, f64>],
    /// Guesses at the leading vectors.
    pub start: Option<&'a Factor<f64>>,
    pub workers: &'a Workers<'a>,
}

pub struct Found {
    pub pairs: Eigen,
    pub products: usize,
    pub is_converged: bool,
}

/// The width of a block in a search for `count` vectors. Narrow blocks need fewer vectors in all,
/// and wide ones fewer products, which pays if those wait for memory or for a disk.
pub fn block_width(count: usize, is_product_slow: bool) -> usize {
    NARROWEST * (count / if is_product_slow { PER_SLOW_LINE } else { PER_LINE } + 1).min(MOST_LINES)
}

/// The most vectors held before a restart.
pub fn capacity(count: usize, width: usize) -> usize {
    (2 * count + SPARE_BLOCKS * width).next_multiple_of(width)
}

impl Lanczos<'_> {
    /// The leading eigenpairs. The dimension must be well above the count.
    pub fn run(&self, operator: &mut Operator) -> Result<Found> {
        // If few products are allowed they must be wide, or they would not yield `count` vectors.
        let mut width = self.width.max(self.count.div_ceil(self.max_products.max(1)));
        let (mut products, mut slack) = (0, self.tolerance / SAFETY_FACTOR);
        loop {
            let (mut found, orthogonality_loss) = self.run_with(width, slack, operator)?;
            products += found.products;
            let share = found.pairs.values[self.count - 1] / found.pairs.values[0];
            if found.is_converged
                && orthogonality_loss > 0.0
                && (share < GRADED || orthogonality_loss > self.tolerance * share)
            {
                // The values proved to be further apart than the basis had allowed for.
                slack = 0.0;
                continue;
            }
            // A block finds no more copies of a value than it has columns.
            let values = &found.pairs.values;
            let least = values[self.count - 1]
                + self.tolerance * values[self.count - 1]
                + NOISE * values[0];
            let may_hide =
                |run: &[f64]| run[0] > least && run[width - 1] > (1.0 - CLUSTER) * run[0];
            if width >= self.count || !found.is_converged || !values.windows(width).any(may_hide) {
                found.products = products;
                return Ok(found);
            }
            width = (2 * width).min(self.count);
        }
    }

    /// Also gives the greatest loss of orthogonality left in a block, which `slack` limits.
    fn run_with(&self, width: usize, slack: f64, operator: &mut Operator) -> Result<(Found, f64)> {
        let (workers, count) = (self.workers, self.count);
        let room = self.dimension - self.known.iter().map(Panel::width).sum::<usize>();
        let capacity = capacity(count, width).min(room - width);
        let mut krylov = Krylov::new(capacity, self.dimension, width)?;
        let mut block = self.first_block(width)?;
        let (mut products, mut next_check) = (0, 2 * count.div_ceil(width) + 1);
        loop {
            krylov.orthonormalize(&mut block, self.known, slack, workers)?;
            let mut image = operator(&block)?;
            products += 1;
            project_out(&mut image, self.known, workers)?;
            krylov.extend(block, &mut image, workers)?;
            block = image;

            let size = krylov.size();
            let is_full = size + width > capacity;
            let is_last = products >= self.max_products && size >= count;
            if products < next_check && !is_full && !is_last {
                continue;
            }
            let kept =
                (count + size.saturating_sub(count).div_ceil(KEPT_OF_SPARE)).min(size - width);
            // One pair beyond the wanted ones shows their gap, and a restart needs more.
            let needed = if is_full { kept.max(count + 1) } else { count + 1 };
            let ritz = krylov.ritz(needed.min(size), workers)?;
            let excess = self.excess(&ritz, &inner(block.view(), block.view(), workers)?);
            let is_futile = size >= count
                && self
                    .least_share
                    .is_some_and(|share| ritz.values[count - 1] < share * ritz.values[0]);
            if excess <= 1.0 || is_last || is_futile {
                let (values, mut vectors) =
                    (ritz.values[..count].to_vec(), krylov.vectors(&ritz, count, workers)?);
                orthonormalize(&mut vectors, self.known, Orthonormal::Fully, workers)?;
                let is_converged = excess <= 1.0 && !is_futile;
                let found = Found { pairs: Eigen { values, vectors }, products, is_converged };
                return Ok((found, krylov.orthogonality_loss));
            }
            // A product gains two digits at best, and checks should not cost more than products.
            let for_digits =
                (excess.log10() / DIGITS_PER_PRODUCT).clamp(1.0, LONGEST_WAIT) as usize;
            // The last five digits take the last quarter of the products, which caps that wait.
            let near_end = (products as f64 * excess.log10().min(5.0) / 16.0) as usize;
            let for_cost = (3 * size * size / (self.dimension * width)).min(near_end);
            next_check = products + for_digits.max(for_cost);
            if is_full {
                krylov.restart(&ritz, kept, workers)?;
            }
        }
    }

    /// Random vectors, or random mixtures of the guesses.
    fn first_block(&self, width: usize) -> Result<Factor<f64>> {
        let mut block = random(self.dimension, width, self.seed, self.workers)?;
        if let Some(start) = self.start {
            // Some noise stays, in case the guesses miss a direction altogether.
            let mut mixture = random::<f64>(start.width(), width, self.seed, self.workers)?;
            mixture.update(|_, _, value| value * 10.0 * (self.dimension as f64).sqrt());
            combine(&mut block, &[start.view()], &[mixture.view()], Write::Add, self.workers)?;
        }
        Ok(block)
    }

    /// The largest ratio of a wanted value's estimated error to the error allowed in it.
    fn excess(&self, ritz: &Eigen, residual_gram: &Factor<f64>) -> f64 {
        let (values, width) = (&ritz.values, residual_gram.rows());
        let residual = |pair: usize| {
            let tail = |i: usize| ritz.vectors[(ritz.vectors.rows() - width + i, pair)];
            let row = |i: usize| (0..width).map(|j| residual_gram[(i, j)] * tail(j)).sum::<f64>();
            (0..width).map(|i| tail(i) * row(i)).sum::<f64>().max(0.0).sqrt()
        };
        if values.len() <= self.count {
            return f64::INFINITY;
        }
        // The error is at most the residual r, and about r² / gap once the unwanted values are
        // a gap away.
        let unwanted = values[self.count] + residual(self.count);
        // A block that one cluster fills cannot show the cluster's next member, so its gap is
        // false.
        let is_crowded = self.count >= width
            && values[self.count - 1] > (1.0 - CLUSTER) * values[self.count - width];
        let excess = |pair: usize| {
            let (r, gap) = (residual(pair), values[pair] - unwanted);
            let error = if gap > SAFETY_FACTOR * r && !is_crowded {
                SAFETY_FACTOR * r * r / gap
            } else {
                r
            };
            if r <= NOISE * values[0].abs() {
                0.0
            } else {
                error / (self.tolerance * values[pair].abs())
            }
        };
        (0..self.count).map(excess).fold(0.0, f64::max)
    }
}
