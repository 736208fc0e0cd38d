//! Singular values to a tolerance, by whichever route the shape makes cheapest.
//!
//! Every route works on the Gram matrix of X's shorter side, which blurs values far below the
//! largest. Those are found in further stages, each kept orthogonal to the vectors before it.

use super::lanczos::{Found, Lanczos, block_width, capacity};
use super::{MEMORY_WAIT, Spectrum, fix_signs, formed_gram};
use crate::exec::Source;
use crate::linalg::{
    Eigen, Orthonormal, Write, column_totals, combine, eigen, inner, leading_pairs, orthonormalize,
    product, scaled,
};
use crate::matrix::{ENTRY_WORK, Factor, Panel, padded};
use crate::model::Scaling;
use crate::passes::{BackProduct, Covariance, GramProduct, Operands, Product, RowGramProduct};
use crate::runtime::{Real, Result, Workers, ensure_room};

/// The share of a stage's largest eigenvalue down to which its values are right, in each precision.
const TRUSTED: f64 = 1e-7;
const TRUSTED_SINGLE: f64 = 3e-3;
/// The same if only products with X are in single precision, and no Gram matrix is rounded.
const TRUSTED_SINGLE_PRODUCTS: f64 = 3e-4;
/// The share of the largest eigenvalue below which X's own rounding decides the rest.
const NULL: f64 = 1e-28;
/// Up to this many dimensions for each wanted pair, and this many more, a matrix that is at hand is
/// decomposed directly.
const DIRECT: (usize, usize) = (7, 160);
/// The relative error allowed in the eigenvalues of a matrix that is at hand, in each precision.
const FORMED: f64 = 1e-12;
const FORMED_SINGLE: f64 = 1e-7;
/// The products that a typical search takes, however few values it is after.
const FEWEST_PASSES: usize = 8;
/// The stored entries that take as much memory as an entry of a Gram matrix that is being formed.
const ENTRIES_PER_FORMED: usize = 3;

/// How hard to work.
#[derive(Clone, Copy)]
pub struct Accuracy {
    /// The relative error allowed in each singular value.
    pub tolerance: f64,
    pub max_passes: usize,
    pub seed: u64,
}

/// What to decompose.
pub struct Plan<'a> {
    pub scaling: &'a Scaling,
    pub count: usize,
    pub accuracy: Accuracy,
    /// Whether a Gram matrix may be formed or applied in single precision.
    pub is_single: bool,
    /// How many entries are stored, if X is sparse.
    pub sparse_entries: Option<usize>,
    /// For an uncentred X without sample weights: its columns' means, if they are mild.
    pub mean: Option<&'a [f64]>,
    /// Guesses at the right singular vectors.
    pub start: Option<&'a Factor<f64>>,
}

/// The leading singular values and right vectors of X in the plan's units, with the rows' weights.
pub fn exact(source: &mut Source, plan: &Plan) -> Result<Spectrum> {
    let (rows, columns) = source.shape();
    let of_rows = rows < columns && source.in_memory().is_some_and(|x| !x.has_sample_weights);
    let mut found = Gram { source, plan, of_rows }.solve()?;
    fix_signs(&mut found.pairs.vectors);
    Ok(Spectrum {
        values: found.pairs.values.iter().map(|value| value.max(0.0).sqrt()).collect(),
        vectors: found.pairs.vectors,
        passes: found.products,
        is_converged: found.is_converged,
    })
}

/// The leading eigenpairs of a symmetric matrix that is at hand, to nearly the precision that it
/// was formed in.
pub fn leading_eigenpairs(
    matrix: &Factor<f64>,
    count: usize,
    is_single: bool,
    workers: &Workers,
) -> Result<Eigen> {
    let dimension = matrix.rows();
    if dimension > DIRECT.0 * count + DIRECT.1 {
        // Past this many products a direct decomposition would have been cheaper.
        let width = block_width(count, false);
        let max_products = dimension / width;
        let tolerance = if is_single { FORMED_SINGLE } else { FORMED };
        let search = Lanczos {
            dimension,
            count,
            width,
            tolerance,
            least_share: None,
            max_products,
            seed: 0,
            known: &[],
            start: None,
            workers,
        };
        let found = search.run(&mut |block| product(matrix.view(), block, workers))?;
        if found.is_converged {
            return Ok(found.pairs);
        }
    }
    leading_pairs(matrix.view(), count, workers)
}

/// `XᵀX`, or `X Xᵀ` for a wide matrix in memory.
struct Gram<'g, 's> {
    source: &'g mut Source<'s>,
    plan: &'g Plan<'g>,
    of_rows: bool,
}

impl Gram<'_, '_> {
    fn dimension(&self) -> usize {
        if self.of_rows { self.source.shape().0 } else { self.source.shape().1 }
    }

    fn block_width(&self, count: usize) -> usize {
        block_width(count, self.plan.sparse_entries.is_none() || self.source.in_memory().is_none())
    }

    fn solve(mut self) -> Result<Found> {
        let (count, workers) = (self.plan.count, self.source.workers.clone());
        let (rows, columns) = self.source.shape();
        let capacity = capacity(count, self.block_width(count));
        let held = capacity.min(self.dimension()) + 2 * count;
        ensure_room(
            8.0 * (self.dimension() as f64 * held as f64
                + columns as f64 * 4.0 * count.max(8) as f64),
        )?;
        // A Krylov basis would fill much of the space.
        let is_whole = self.dimension() <= capacity + 2 * count;
        let (mut stage, mut trusted) = if is_whole || self.is_cheaper_formed(rows * columns) {
            let is_single = self.plan.is_single;
            let (formed, rounded) = self.formed()?;
            let mut pairs = leading_eigenpairs(&formed, count, is_single, &workers)?;
            let share = (rounded / pairs.values[0]).min(1.0);
            let trusted = if is_single { TRUSTED.max(share * TRUSTED_SINGLE) } else { TRUSTED };
            if is_whole
                && pairs.values[count - 1] < trusted * pairs.values[0]
                && count < self.dimension()
            {
                // The later stages will need a basis of all that is left.
                pairs = eigen(formed.view(), &workers)?;
            }
            (Found { pairs, products: 1, is_converged: true }, trusted)
        } else {
            (self.first_search()?, TRUSTED)
        };

        let (largest, mut settled, mut left) = (stage.pairs.values[0], Vec::new(), count);
        loop {
            let values = &stage.pairs.values;
            let is_noise = values[0] <= NULL * largest || !stage.is_converged;
            let good = values[..left]
                .iter()
                .take_while(|&&value| is_noise || value >= trusted * values[0]);
            let good = good.count().max(1);
            settled.push(stage.pairs.select(0..good)?);
            left -= good;
            if left == 0 {
                break;
            }
            let next = if is_whole {
                self.within(&stage.pairs.select(good..values.len())?.vectors)?
            } else {
                self.search(
                    left,
                    &Vec::from_iter(settled.iter().map(|pairs| pairs.vectors.view())),
                    false,
                )?
            };
            (stage, trusted) =
                (Found { products: stage.products + next.products, ..next }, TRUSTED);
        }
        let mut pairs = concatenate(settled)?;
        if self.of_rows {
            pairs.vectors = self.right_vectors(&pairs.vectors)?;
        }
        Ok(Found { pairs, ..stage })
    }

    /// The matrix, and a bound on the eigenvalues of the part of it that was rounded.
    fn formed(&mut self) -> Result<(Factor<f64>, f64)> {
        let Plan { scaling, is_single, mean, .. } = *self.plan;
        let Some(mean) = mean.filter(|_| is_single && !self.of_rows) else {
            return Ok((
                formed_gram(self.source, scaling, self.of_rows, is_single)?,
                f64::INFINITY,
            ));
        };
        // The mean often makes most of the largest value. Added in double precision, it blurs none.
        let centring = Scaling { is_offset_mild: true, ..Scaling::new(Some(mean.to_vec()), None) };
        let mut formed = formed_gram(self.source, &centring, false, true)?;
        let (rows, workers) = (self.source.shape().0 as f64, &self.source.workers);
        let squares: f64 = column_totals(&formed, &formed, workers)?.products.iter().sum();
        let (column, row) =
            (Factor::from_fn(mean.len(), 1, |j, _| rows * mean[j])?, Factor::from_row(mean)?);
        combine(&mut formed, &[column.view()], &[row.view()], Write::Add, workers)?;
        Ok((formed, squares.sqrt()))
    }

    /// Compares the multiply-adds of forming the matrix with those of a typical search.
    fn is_cheaper_formed(&self, entries: usize) -> bool {
        let count = self.plan.count;
        let width = self.block_width(count);
        let passes = FEWEST_PASSES + 2 * count / width;
        let pass = self
            .plan
            .sparse_entries
            .map_or(entries as f64 * (width + MEMORY_WAIT) as f64, |stored| {
                (stored * ENTRY_WORK * width) as f64
            });
        let formed = entries as f64 * self.dimension() as f64 / 2.0;
        self.sparse_work().map_or(formed, |work| work.min(formed)) < 2.0 * pass * passes as f64
    }

    /// What it costs to form the matrix from the stored entries, if that can be done in less memory
    /// than they take.
    fn sparse_work(&self) -> Option<f64> {
        let Plan { sparse_entries, is_single, .. } = *self.plan;
        let has_room = |&stored: &usize| self.dimension().pow(2) <= stored / ENTRIES_PER_FORMED;
        let stored = sparse_entries.filter(|_| !self.of_rows && self.is_mild()).filter(has_room)?;
        // A register holds twice as many values in single precision, while a search is no quicker.
        Some(
            Covariance::sparse_work(self.source.shape(), stored)
                / if is_single { 4.0 } else { 2.0 },
        )
    }

    /// Whether a sparse matrix may be centred after its products, even in single precision.
    fn is_mild(&self) -> bool {
        self.plan.scaling.offset.is_none() || self.plan.scaling.is_offset_mild
    }

    fn apply<T: Real>(&mut self, vectors: &Factor<T>) -> Result<Factor<T>> {
        let operands = Operands::often(self.plan.scaling, vectors);
        if self.of_rows {
            self.source.run(&RowGramProduct(operands))
        } else {
            self.source.run(&GramProduct(operands))
        }
    }

    /// In single precision if that is quicker and settles every value: its vectors would be too
    /// rough for a later stage to stay clear of.
    fn first_search(&mut self) -> Result<Found> {
        let Plan { count, is_single, sparse_entries, accuracy, .. } = *self.plan;
        // For sparse X it means wider blocks, which pay only if the products outweigh the basis.
        let basis = self.dimension() * capacity(count, self.block_width(count));
        if !is_single || sparse_entries.is_some_and(|stored| stored < basis || !self.is_mild()) {
            return self.search(count, &[], false);
        }
        let rough = self.search(count, &[], true)?;
        if rough.is_converged || rough.products >= accuracy.max_passes {
            return Ok(rough);
        }
        let found = self.search(count, &[], false)?;
        Ok(Found { products: rough.products + found.products, ..found })
    }

    fn search(&mut self, count: usize, known: &[Panel<f64>], is_single: bool) -> Result<Found> {
        let (plan, workers) = (self.plan, self.source.workers.clone());
        let Accuracy { tolerance, max_passes, seed } = plan.accuracy;
        let left_start = match plan.start.filter(|_| self.of_rows && known.is_empty()) {
            Some(start) => Some(self.left_vectors(start)?),
            None => None,
        };
        let start = if self.of_rows {
            left_start.as_ref()
        } else {
            plan.start.filter(|_| known.is_empty())
        };
        let (dimension, mut width) = (self.dimension(), self.block_width(count));
        if is_single && count > 2 * width {
            width = padded::<f32>(width);
        }
        Lanczos {
            dimension,
            count,
            width,
            tolerance,
            least_share: is_single.then_some(TRUSTED_SINGLE_PRODUCTS),
            max_products: max_passes,
            seed,
            known,
            start,
            workers: &workers,
        }
        .run(&mut |block| {
            if is_single {
                scaled(&self.apply::<f32>(&scaled(block, None, &workers)?)?, None, &workers)
            } else {
                self.apply(block)
            }
        })
    }

    /// The eigenpairs within the span of the orthonormal `basis`.
    fn within(&mut self, basis: &Factor<f64>) -> Result<Found> {
        let (image, workers) = (self.apply(basis)?, &self.source.workers);
        let Eigen { values, vectors } =
            eigen(inner(basis.view(), image.view(), workers)?.view(), workers)?;
        let pairs = Eigen { values, vectors: product(basis.view(), &vectors, workers)? };
        Ok(Found { pairs, products: 1, is_converged: true })
    }

    fn left_vectors(&mut self, right: &Factor<f64>) -> Result<Factor<f64>> {
        let mut left =
            self.source.run(&Product(Operands::once(self.plan.scaling, right)))?.joined()?;
        orthonormalize(&mut left, &[], Orthonormal::Roughly, &self.source.workers)?;
        Ok(left)
    }

    fn right_vectors(&mut self, left: &Factor<f64>) -> Result<Factor<f64>> {
        let mut right = self.source.run(&BackProduct(Operands::once(self.plan.scaling, left)))?;
        orthonormalize(&mut right, &[], Orthonormal::Fully, &self.source.workers)?;
        Ok(right)
    }
}

/// The stages' pairs side by side, largest first.
fn concatenate(mut stages: Vec<Eigen>) -> Result<Eigen> {
    if stages.len() == 1 {
        return Ok(stages.remove(0));
    }
    let mut order: Vec<_> =
        stages.iter().flat_map(|stage| (0..stage.values.len()).map(move |j| (stage, j))).collect();
    order.sort_by(|(a, i), (b, j)| b.values[*j].total_cmp(&a.values[*i]));
    let entry = |row: usize, column: usize| order[column].0.vectors[(row, order[column].1)];
    Ok(Eigen {
        values: order.iter().map(|(stage, j)| stage.values[*j]).collect(),
        vectors: Factor::from_fn(stages[0].vectors.rows(), order.len(), entry)?,
    })
}
