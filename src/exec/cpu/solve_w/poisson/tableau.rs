//! A quadratic model that is minimised over `v ≥ 0` again and again, as its gradient changes.
//!
//! The Hessian G is held as `-G` with the support S exchanged, which leaves `G[S, S]⁻¹` there. A new
//! gradient then costs one product, and a change of support one update of rank one.

use crate::exec::cpu::solve_w::triangle::most_changes;
use crate::kernels::{SLACK, exchange, residual, secant_update};
use crate::matrix::{Factor, PanelMut, padded};
use crate::runtime::Result;

/// Added to the diagonal, as a share of it, to cover the rounding of single precision.
const DAMPING: f64 = 4e-6;

pub struct Tableau {
    /// Its last row holds the step to the minimum over the support and, outside it, minus the
    /// gradient at that minimum.
    matrix: Factor<f64>,
    diagonal: Vec<f64>,
    is_in: Vec<bool>,
    listed: Vec<usize>,
    vectors: [Vec<f64>; 2],
    spare: Vec<f64>,
    /// Whether the last minimum had the support of the point that it was sought from.
    kept_support: bool,
}

impl Tableau {
    pub fn new(k: usize) -> Result<Self> {
        Ok(Self {
            matrix: Factor::zeros(k + 1, k)?,
            diagonal: Vec::new(),
            is_in: Vec::new(),
            listed: Vec::new(),
            vectors: [(); 2].map(|()| vec![0.0; padded::<f64>(k)]),
            spare: vec![0.0; 2 * padded::<f64>(k)],
            kept_support: false,
        })
    }

    /// Takes the Hessian that `fill` writes, with the support of `v`. False unless it is definite there.
    pub fn set(&mut self, v: &[f64], fill: impl FnOnce(PanelMut<f64>)) -> bool {
        let (size, mut matrix) = (v.len(), self.matrix.scratch(v.len() + 1, v.len()));
        matrix.clear();
        fill(matrix.slice_mut(0..size));
        matrix.values_mut().iter_mut().for_each(|entry| *entry = -*entry);
        self.diagonal.clear();
        for i in 0..size {
            matrix.row_mut(i)[i] *= 1.0 + DAMPING;
            self.diagonal.push(-matrix.row_mut(i)[i]);
        }
        self.is_in.clear();
        self.is_in.extend(v.iter().map(|&v| v > 0.0));
        self.listed.clear();
        self.listed.extend((0..size).filter(|&i| v[i] > 0.0));
        exchange(matrix, &self.listed, -1.0, &mut self.spare)
    }

    /// Moves `v`, the last minimum, to the next by Lawson and Hanson's method. False if that fails.
    pub fn minimise(&mut self, v: &mut [f64], gradient: &[f64]) -> bool {
        let (size, [outside, inside]) = (v.len(), &mut self.vectors);
        let mut matrix = self.matrix.scratch(size + 1, size);
        for i in 0..size {
            outside[i] = if self.is_in[i] { 0.0 } else { -gradient[i] };
        }
        inside.iter_mut().zip(&self.listed).for_each(|(own, &i)| *own = gradient[i]);
        let (square, aim) = (matrix.view().slice(0..size), &mut self.spare[..matrix.stride()]);
        aim[size..].fill(0.0);
        residual(aim, &outside[..size], square, &self.listed, inside);
        matrix.padded_row_mut(size).copy_from_slice(aim);

        for changes in 0..most_changes(size) {
            let (aim, mut share, mut moved) = (matrix.row_mut(size), 1.0, None);
            for i in 0..size {
                if self.is_in[i] && v[i] + share * aim[i] < 0.0 {
                    (share, moved) = (-v[i] / aim[i], Some(i));
                }
            }
            let (mut steepest, mut newcomer) = (SLACK, None);
            for i in 0..size {
                if self.is_in[i] {
                    (v[i], aim[i]) = ((v[i] + share * aim[i]).max(0.0), (1.0 - share) * aim[i]);
                } else if aim[i] > steepest {
                    (steepest, newcomer) = (aim[i], Some(i));
                }
            }
            let Some(i) = moved.or(newcomer) else {
                self.kept_support = changes == 0;
                if changes > 0 {
                    self.listed.clear();
                    self.listed.extend((0..size).filter(|&i| self.is_in[i]));
                }
                return true;
            };
            let sign = if self.is_in[i] { 1.0 } else { -1.0 };
            (v[i], self.is_in[i]) = (0.0, !self.is_in[i]);
            if !exchange(matrix.reborrow(), &[i], sign, &mut self.spare) {
                break;
            }
        }
        false
    }

    /// Makes the model agree with how the gradient changed over the last step, each as old and new.
    pub fn correct(&mut self, v: [&[f64]; 2], gradient: [&[f64]; 2]) {
        if !self.kept_support {
            return;
        }
        let (size, [given, wanted]) = (self.is_in.len(), &mut self.vectors);
        given[size..padded::<f64>(size)].fill(0.0);
        wanted[size..padded::<f64>(size)].fill(0.0);
        for i in 0..size {
            let change = gradient[1][i] - gradient[0][i];
            (given[i], wanted[i]) =
                if self.is_in[i] { (change, v[1][i] - v[0][i]) } else { (0.0, -change) };
        }
        secant_update(self.matrix.scratch(size, size), given, wanted, &mut self.spare);
    }

    /// The greatest and the sum of the diagonal of the inverse of the support's cosines. They
    /// enclose the inverse of the least eigenvalue.
    pub fn inflation(&mut self) -> (f64, f64) {
        let matrix = self.matrix.scratch(self.is_in.len(), self.is_in.len()).into_view();
        let each = self.listed.iter().map(|&i| (matrix.row(i)[i] * self.diagonal[i]).abs());
        each.fold((0.0, 0.0), |(greatest, sum), own| (own.max(greatest), sum + own))
    }
}
