//! Frobenius: sweeps over a whole tile guess each row's support, and direct solves finish it.

use super::components::least_eigenvalue;
use super::ill_conditioned;
use super::nnls::Nnls;
use crate::exec::cpu::{FusedProduct, Rows};
use crate::kernels::{
    PIVOT_ROWS, Pivoting, Quadratic, SweepScratch, Write, multiply, pivot, sweep,
};
use crate::linalg::inner;
use crate::matrix::{ColumnTotals, Factor, Panel, PanelMut};
use crate::model::{Model, with_ridge};
use crate::runtime::{Result, TILE_ROWS, Workers};

/// Enough for most rows to have their final support.
const SWEEPS: usize = 8;
/// Up to this many components, rows pivot side by side. Beyond, the masked ones waste too much.
const SIDE_BY_SIDE: usize = 40;
/// Rounds of that, after which a row is left to a method that cannot cycle.
const ROUNDS: usize = 5;
/// The share of an entry of b that a sweep's rounding reaches.
const ROUNDING: f64 = 1e-15;
/// What a row costs beside its arithmetic, counted in multiply-adds.
const ROW_WORK: usize = 1024;

pub fn solve(x: &Rows<f64>, model: &Model<f64>, with_loss: bool) -> Result<(Factor<f64>, f64)> {
    let (h, l1) = (model.components.view(), &model.penalty.l1[..]);
    let k = h.width();
    let gram = inner(h, h, &x.workers)?;
    let ridged = with_ridge(&gram, &model.penalty)?;
    let lengths = Vec::from_iter((0..k).map(|a| ridged[(a, a)].sqrt()));
    let used = || (0..k).filter(|&a| lengths[a] != 0.0);
    if !Nnls::new(k)?.are_independent(ridged.view(), used(), least_eigenvalue(&lengths)) {
        return ill_conditioned::solve(x, model, with_loss);
    }
    let shortest = used().map(|a| lengths[a]).fold(f64::INFINITY, f64::min);
    let rounding =
        Vec::from_iter(lengths.iter().map(|length| ROUNDING * (shortest / length).min(1.0)));
    let sweeps = Quadratic::new(&ridged, l1, &Vec::from_iter(0..k))?;
    let problem = Problem { gram: ridged.view(), l1, sweeps, rounding, workers: &x.workers };
    let mut weights = Factor::zeros(x.shape().0, k)?;
    let row_work = ROW_WORK + k * k * (SWEEPS + 16);
    let fused = FusedProduct { row_work, forward: h, own: &mut weights, back: None };
    let (scratch, zero) = (|| Ok((Scratch::new(k)?, Factor::zeros(TILE_ROWS, k)?)), || Ok(0.0));
    let loss = x.fused_product(
        fused,
        (),
        scratch,
        zero,
        |(scratch, barred), loss, rows, b, (mut w, ())| {
            let targets = x.w_mask.slice(rows.clone()).barred(b, barred.scratch(rows.len(), k));
            problem.solve(w.reborrow(), targets, scratch)?;
            if with_loss {
                let [mut fitted, mut buffer] =
                    scratch.tiles.each_mut().map(|tile| tile.scratch(rows.len(), k));
                multiply(fitted.reborrow(), w.view(), gram.view(), Write::Replace);
                let weighted = x.weigh_tile(&rows, w.view(), &mut buffer);
                let dot = |other| ColumnTotals::of(other, weighted).products.iter().sum::<f64>();
                *loss += 0.5 * dot(fitted.view()) - dot(b);
            }
            Ok(())
        },
    )?;
    Ok((weights, loss))
}

/// `½ wᵀGw - (b - l1)ᵀw`, but for b.
struct Problem<'a> {
    gram: Panel<'a, f64>,
    l1: &'a [f64],
    sweeps: Quadratic<f64>,
    /// The share of each entry of b that even the shortest component's gradient cannot resolve.
    rounding: Vec<f64>,
    workers: &'a Workers<'a>,
}

/// One thread's buffers.
struct Scratch {
    sweep: SweepScratch<f64>,
    pivoting: Option<Pivoting>,
    nnls: Nnls,
    /// The rows of the tile that are not solved yet.
    unsolved: Vec<usize>,
    target: Vec<f64>,
    tiles: [Factor<f64>; 2],
}

impl Scratch {
    fn new(k: usize) -> Result<Self> {
        Ok(Self {
            sweep: SweepScratch::new(k)?,
            pivoting: (k <= SIDE_BY_SIDE).then(|| Pivoting::new(k)).transpose()?,
            nnls: Nnls::new(k)?,
            unsolved: Vec::new(),
            target: vec![0.0; k],
            tiles: [Factor::zeros(TILE_ROWS, k)?, Factor::zeros(TILE_ROWS, k)?],
        })
    }
}

impl Problem<'_> {
    fn solve(&self, mut w: PanelMut<f64>, b: Panel<f64>, scratch: &mut Scratch) -> Result<()> {
        // Written before it is read, or the system would map each fresh page twice.
        w.clear();
        let violations = sweep(w.reborrow(), b, &self.sweeps, SWEEPS, &mut scratch.sweep);
        // The sweeps alone solve a row whose components do not overlap.
        scratch.unsolved.clear();
        for row in 0..b.rows() {
            if violations[row]
                > b.row(row).iter().zip(&self.rounding).map(|(b, share)| b.max(0.0) * share).sum()
            {
                scratch.unsolved.push(row);
            }
        }
        for _ in 0..ROUNDS {
            self.pivot_side_by_side(w.reborrow(), b, scratch);
        }
        for &row in &scratch.unsolved {
            for ((target, b), l1) in scratch.target.iter_mut().zip(b.row(row)).zip(self.l1) {
                *target = b - l1;
            }
            scratch.nnls.solve(self.gram, &scratch.target, w.row_mut(row));
            if b.width() > TILE_ROWS {
                self.workers.check()?;
            }
        }
        Ok(())
    }

    /// Gives the unsolved rows one round, and strikes off those that it solves.
    fn pivot_side_by_side(&self, mut w: PanelMut<f64>, b: Panel<f64>, scratch: &mut Scratch) {
        let Scratch { pivoting: Some(pivoting), unsolved, tiles, .. } = scratch else { return };
        let mut is_solved = [false; TILE_ROWS];
        for rows in unsolved.chunks(PIVOT_ROWS) {
            let [mut own_w, mut own_b] =
                tiles.each_mut().map(|tile| tile.scratch(rows.len(), b.width()));
            for (lane, &row) in rows.iter().enumerate() {
                own_w.padded_row_mut(lane).copy_from_slice(w.padded_row_mut(row));
                own_b.padded_row_mut(lane).copy_from_slice(b.padded_row(row));
            }
            let verdicts = pivot(own_w.reborrow(), own_b.view(), (self.gram, self.l1), pivoting);
            for (lane, &row) in rows.iter().enumerate() {
                w.padded_row_mut(row).copy_from_slice(own_w.padded_row_mut(lane));
                is_solved[row] = verdicts[lane];
            }
        }
        unsolved.retain(|&row| !is_solved[row]);
    }
}
