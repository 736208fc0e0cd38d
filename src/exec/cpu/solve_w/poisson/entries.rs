//! One row's entries, and the gradient of their loss: roughly, or to all digits.
//!
//! One pass in double precision makes an anchor. Near it, single precision finds only how the
//! gradient differs from the anchor's, so that its rounding is a share of that small difference.

use super::components::Components;
use crate::kernels::{
    Affine, combine, convert_values, dots, exact_quotients, lay_out, quotient_changes, quotients,
};
use crate::matrix::{Factor, Indices, Panel, padded};
use crate::runtime::{Result, zeros};

/// Below this y, single precision has left out values that count.
const LEAST_MODEL: f64 = 1e-12;
/// The error in a gradient, as a share of how far the model has drifted from the anchor's.
const ROUNDING: f64 = 2e-8;

pub struct Entries {
    columns: Vec<usize>,
    /// Their sum, and each as a share of it.
    pub total: f64,
    exact_x: Vec<f64>,
    x: Vec<f32>,
    basis: Factor<f32>,
    /// At the last rough point or anchor, y; at the former, `x / y` and `x / y²`.
    model: Vec<f32>,
    slopes: Vec<f32>,
    curvatures: Vec<f32>,
    spare: Vec<f32>,
    exact_model: Vec<f64>,
    /// At the anchor: v, the ratios, and `Σ x ln(x / y)`.
    anchor: ([Vec<f64>; 2], f64),
    /// For each component.
    vectors: [Vec<f64>; 2],
    support: Vec<usize>,
}

impl Entries {
    pub fn new(k: usize, longest: usize) -> Result<Self> {
        let length = padded::<f32>(longest);
        Ok(Self {
            columns: Vec::new(),
            total: 0.0,
            exact_x: zeros(length)?,
            x: zeros(length)?,
            basis: Factor::zeros(k, longest)?,
            model: zeros(length)?,
            slopes: zeros(length)?,
            curvatures: zeros(length)?,
            spare: zeros(length)?,
            exact_model: zeros(length)?,
            anchor: ([vec![0.0; k], vec![0.0; k]], 0.0),
            vectors: [(); 2].map(|()| vec![0.0; padded::<f64>(k)]),
            support: vec![0; k],
        })
    }

    /// Takes up a row. False if it has no sum to divide by.
    pub fn set(&mut self, (columns, values): (Indices, &[f64]), components: &Components) -> bool {
        let (count, length) = (values.len(), padded::<f32>(values.len()));
        self.columns.clear();
        match columns {
            Indices::Narrow(all) => self.columns.extend(all.iter().map(|&j| usize::from(j))),
            Indices::Wide(all) => self.columns.extend(all.iter().map(|&j| j as usize)),
        }
        let seen = &mut self.exact_model[..count];
        seen.copy_from_slice(values);
        if let Some(is_seen) = &components.is_seen {
            seen.iter_mut().zip(&self.columns).for_each(|(x, &j)| *x *= f64::from(is_seen[j]));
        }
        // Several chains of additions take turns.
        let ((lines, rest), mut sums) = (seen.as_chunks::<8>(), [0.0; 8]);
        for line in lines {
            sums = std::array::from_fn(|lane| sums[lane] + line[lane]);
        }
        self.total = sums.iter().chain(rest).sum();
        if !self.total.is_normal() {
            return false;
        }
        let shares = Affine { factor: self.total.recip(), ..Affine::IDENTITY };
        convert_values(&mut self.exact_x[..count], seen, shares);
        self.exact_x[count..length].fill(0.0);
        convert_values(&mut self.x[..length], &self.exact_x, Affine::IDENTITY);
        let basis = self.basis.scratch(self.support.len(), count);
        lay_out(basis, components.h, &self.columns, &components.places);
        true
    }

    /// At the last rough point.
    pub fn basis_and_curvatures(&mut self) -> (Panel<'_, f32>, &[f32]) {
        (self.basis.scratch(self.support.len(), self.columns.len()).into_view(), &self.curvatures)
    }

    /// Sets each component's multiplicative update at `v`, which is 1 minus its gradient. Gives the
    /// greatest factor by which an entry's model has fallen since the last point.
    pub fn evaluate_roughly(&mut self, v: &[f64], ratios: &mut [f64]) -> f64 {
        let basis = self.basis.scratch(v.len(), self.columns.len()).into_view();
        combine(&mut self.spare, basis, v, support(v, &mut self.support));
        let outs = [&mut self.slopes[..], &mut self.curvatures, &mut self.model];
        let fall = quotients(outs, [&self.x[..basis.stride()], &self.spare]);
        dots(ratios, basis, &self.slopes);
        fall
    }

    /// Sets the ratios in full precision, and makes `v` the anchor. False if it cannot be one.
    pub fn anchor(
        &mut self,
        v: &[f64],
        ratios: &mut [f64],
        components: &Components,
        with_loss: bool,
    ) -> bool {
        let ([w, sums], Components { h, places, scales, .. }) = (&mut self.vectors, components);
        w.iter_mut().zip(places).for_each(|(w, &(a, _))| *w = v[a] * scales[a]);
        let (least, logs) = exact_quotients(
            [sums, &mut self.exact_model],
            (*h, &self.columns),
            [w, &self.exact_x],
            (&self.model, with_loss),
        );
        sums.iter().zip(places).for_each(|(sum, &(a, _))| ratios[a] = sum * scales[a]);
        convert_values(&mut self.model[..self.columns.len()], &self.exact_model, Affine::IDENTITY);
        self.anchor.0[0].copy_from_slice(v);
        self.anchor.0[1].copy_from_slice(ratios);
        self.anchor.1 = logs;
        least >= LEAST_MODEL
    }

    /// Sets the ratios from the anchor's, and gives their error.
    pub fn evaluate_near(&mut self, v: &[f64], ratios: &mut [f64]) -> f64 {
        let basis = self.basis.scratch(v.len(), self.columns.len()).into_view();
        let ([old_v, old_ratios], step) = (&self.anchor.0, &mut self.vectors[0][..v.len()]);
        step.iter_mut().zip(v.iter().zip(old_v)).for_each(|(step, (new, old))| *step = new - old);
        combine(&mut self.spare, basis, step, support(step, &mut self.support));
        let drift = quotient_changes(&mut self.spare, [&self.x[..basis.stride()], &self.model]);
        dots(ratios, basis, &self.spare);
        ratios.iter_mut().zip(old_ratios).for_each(|(ratio, old)| *ratio += old);
        ROUNDING * drift
    }

    /// The row's loss at a `v` near the anchor, by the trapezoid rule from there.
    pub fn loss(&self, v: &[f64], ratios: &[f64], components: &Components) -> f64 {
        let ([old_v, old_ratios], logs) = &self.anchor;
        let own = |a: usize| {
            v[a] * components.unpenalised[a] - 0.5 * (ratios[a] + old_ratios[a]) * (v[a] - old_v[a])
        };
        self.total * (logs + ((0..v.len()).map(own).sum::<f64>() - 1.0)).max(0.0)
    }
}

/// Where `values` are not zero.
fn support<'a>(values: &[f64], room: &'a mut [usize]) -> &'a [usize] {
    let mut count = 0;
    for (a, &value) in values.iter().enumerate() {
        room[count] = a;
        count += usize::from(value != 0.0);
    }
    &room[..count]
}
