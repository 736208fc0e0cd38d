//! Every loss but the plain Frobenius one: each row's cells are laid out for a solver of its own.

use super::newton::{Cells, Solver};
use crate::error::Result;
use crate::kernels::transpose;
use crate::matrix::{Csr, Factor};
use crate::nmf::objective::{Model, column_totals};
use crate::parallel::{Workers, steps};
use crate::source::Rows;
use crate::tall;
use std::ops::Range;

/// Cells of a sparse row whose columns of H are gathered and transposed together.
const GATHERED: usize = 64;

pub fn solve(
    x: &Rows<f64>,
    model: &Model<f64>,
    guess: Option<Factor<f64>>,
) -> Result<(Factor<f64>, f64)> {
    let (h, workers) = (&*model.components, &x.workers);
    let ((n, m), k) = (x.shape(), h.width());
    let sparse = x.sparse().filter(|_| model.loss.is_sparse());
    let cell_work = k * (k + 64);
    let (chunks, longest) = match sparse {
        Some(x) => {
            let longest = (0..n).map(|row| x.layout().cells(row).len()).max().unwrap_or(0);
            (x.layout().row_chunks(cell_work / 4, 64 * cell_work), longest)
        }
        None => (tall::chunks(n, (m + 64) * cell_work), m),
    };
    let shared = Shared::new(model, sparse.is_some(), workers)?;
    let mut weights = guess.map_or_else(|| Factor::zeros(n, k), Ok)?;
    let scratch =
        || Ok((Gathered::new(k, longest, sparse.is_some())?, Solver::new(model, longest)?));
    let losses = workers.map_with(
        chunks.iter().zip(weights.split(&chunks)),
        scratch,
        |(cells, solver), (rows, mut w)| {
            let mut loss = 0.0;
            for row in rows.clone() {
                let row_of_x = match sparse {
                    Some(sparse) => cells.sparse_row(sparse, row, model),
                    None => cells.dense_row(x, row..row + 1, &shared),
                };
                let row_loss = solver.solve(
                    &row_of_x,
                    shared.unvisited.as_deref(),
                    w.row_mut(row - rows.start),
                    workers,
                )?;
                loss += row_loss * x.weights.map_or(1.0, |weights| weights[row]);
            }
            Ok(loss)
        },
    )?;
    Ok((weights, losses.iter().sum()))
}

/// What all rows need of H.
struct Shared {
    /// H itself, for dense rows.
    basis: Factor<f64>,
    /// The columns that no component has. No W can explain them, so their cells are left out.
    unseen: Vec<usize>,
    /// The sum of each component, if a row's cells are only those where x is stored.
    unvisited: Option<Vec<f64>>,
}

impl Shared {
    fn new(model: &Model<f64>, is_sparse: bool, workers: &Workers) -> Result<Self> {
        let h = &*model.components;
        if is_sparse {
            let unvisited =
                model.loss.has_constant_push().then(|| column_totals(h, h, workers)).transpose()?;
            return Ok(Self {
                basis: Factor::default(),
                unseen: Vec::new(),
                unvisited: unvisited.map(|totals| totals.sums),
            });
        }
        let mut basis = Factor::zeros(h.width(), h.rows())?;
        transpose(basis.view_mut(), h.view());
        let unseen = (0..h.rows()).filter(|&j| is_unseen(model, j)).collect();
        Ok(Self { basis, unseen, unvisited: None })
    }
}

fn is_unseen(model: &Model<f64>, column: usize) -> bool {
    model.loss.beta < 2.0
        && model.components.row(column).iter().fold(0.0, |sum, value| sum + value) == 0.0
}

/// Buffers for [`Cells`].
struct Gathered {
    x: Factor<f64>,
    basis: Factor<f64>,
    upright: Factor<f64>,
    turned: Factor<f64>,
}

impl Gathered {
    fn new(k: usize, longest: usize, is_sparse: bool) -> Result<Self> {
        let (x, basis) =
            (Factor::zeros(1, longest)?, Factor::zeros(if is_sparse { k } else { 0 }, longest)?);
        Ok(Self {
            x,
            basis,
            upright: Factor::zeros(GATHERED, k)?,
            turned: Factor::zeros(k, GATHERED)?,
        })
    }

    fn dense_row<'a>(
        &'a mut self,
        x: &Rows<f64>,
        row: Range<usize>,
        shared: &'a Shared,
    ) -> Cells<'a> {
        x.load(&row, &(0..x.shape().1), self.x.view_mut());
        shared.unseen.iter().for_each(|&j| self.x[(0, j)] = f64::NAN);
        Cells { x: self.x.view().values(), basis: shared.basis.view() }
    }

    fn sparse_row(&mut self, x: Csr<f64>, row: usize, model: &Model<f64>) -> Cells<'_> {
        let ((columns, values), h) = (x.row(row), &model.components);
        let mut basis = self.basis.scratch(h.width(), columns.len());
        if columns.is_empty() {
            basis.clear();
        }
        for run in steps(0..columns.len(), GATHERED) {
            let mut upright = self.upright.scratch(run.len(), h.width());
            for (i, cell) in run.clone().enumerate() {
                let column = columns[cell] as usize;
                upright.padded_row_mut(i).copy_from_slice(h.view().padded_row(column));
                self.x[(0, cell)] = if is_unseen(model, column) { f64::NAN } else { values[cell] };
            }
            let mut turned = self.turned.scratch(h.width(), run.len());
            transpose(turned.reborrow(), upright.view());
            for a in 0..h.width() {
                basis.padded_row_mut(a)[run.start..][..turned.stride()]
                    .copy_from_slice(turned.view().padded_row(a));
            }
        }
        Cells {
            x: self.x.view().values(),
            basis: self.basis.scratch(h.width(), columns.len()).into_view(),
        }
    }
}
