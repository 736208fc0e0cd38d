//! NMF of a stream: its settings, and its memory.

use super::arrays::{Floats, Output, Vector, owned, vector_field};
use super::call::call;
use super::matrix::PyMatrix;
use crate::error::{Result, expect_shape};
use crate::kernels::ColumnTotals;
use crate::nmf::{Loss, Memory, Missing, Online, Strengths, Tally, Totals};
use pyo3::prelude::*;
use pyo3::types::PyDict;
use std::num::NonZeroUsize;

/// All that a stream remembers. It never changes.
#[pyclass(frozen, module = "rankfold._rankfold")]
pub struct OnlineMemory(Memory);

#[pymethods]
impl OnlineMemory {
    /// The inverse of `arrays`.
    #[new]
    fn new(
        py: Python,
        components: Floats,
        cross: Floats,
        gram: Floats,
        sums: Vector,
        squares: Vector,
        tally: Vector,
    ) -> PyResult<Self> {
        let (components, cross, gram) = (components.view()?, cross.view()?, gram.view()?);
        let (n_columns, k) = components.shape();
        expect_shape("cross", cross.shape(), (n_columns, k))?;
        expect_shape("gram", gram.shape(), (k, k))?;
        let columns = ColumnTotals {
            sums: owned("sums", &sums, k)?,
            products: owned("squares", &squares, k)?,
        };
        let tally = owned("tally", &tally, 5)?;
        let tally = Tally {
            rows: tally[0],
            weight: tally[1],
            positives: tally[2],
            squares: tally[3],
            loss: tally[4],
        };
        call(py, 1, |workers, _| {
            let weights = Totals { gram: gram.factor("gram", k, workers)?, columns };
            let (components, cross) = (
                components.factor("components", n_columns, workers)?,
                cross.factor("cross", n_columns, workers)?,
            );
            Ok(Self(Memory { components, cross, weights, tally }))
        })
    }

    /// Copies of everything, by the names that the constructor takes.
    fn arrays<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        let Memory { components, cross, weights, tally } = &self.0;
        let arrays = PyDict::new(py);
        for (name, factor) in [("components", components), ("cross", cross)] {
            arrays.set_item(name, call(py, 1, |workers, _| Output::of(factor, true, workers))?)?;
        }
        arrays.set_item(
            "gram",
            call(py, 1, |workers, _| Output::of(&weights.gram, false, workers))?,
        )?;
        arrays.set_item("sums", vector_field(py, weights.columns.sums.clone()))?;
        arrays.set_item("squares", vector_field(py, weights.columns.products.clone()))?;
        let Tally { rows, weight, positives, squares, loss } = *tally;
        arrays.set_item("tally", vector_field(py, vec![rows, weight, positives, squares, loss]))?;
        Ok(arrays)
    }

    #[getter]
    fn rows(&self) -> u64 {
        self.0.tally.rows as u64
    }

    /// The sum of every block's loss, each before H learnt from it.
    #[getter]
    fn loss(&self) -> f64 {
        self.0.tally.loss
    }
}

/// The frozen settings of a stream.
#[pyclass(frozen, module = "rankfold._rankfold")]
pub struct OnlineRule {
    settings: Online,
    columns: usize,
}

#[pymethods]
impl OnlineRule {
    /// `on_w` and `on_h` are each factor's L1 and L2 penalties, the latter for each row. Each row
    /// multiplies the weights of those before it by `decay`.
    #[new]
    #[pyo3(signature = (columns, k, *, is_frobenius, on_w, on_h, decay, is_random_start, seed))]
    #[allow(clippy::too_many_arguments)]
    fn new(
        columns: usize,
        k: NonZeroUsize,
        is_frobenius: bool,
        on_w: (f64, f64),
        on_h: (f64, f64),
        decay: f64,
        is_random_start: bool,
        seed: u64,
    ) -> Self {
        let loss = Loss { beta: if is_frobenius { 2.0 } else { 1.0 }, missing: Missing::None };
        let strengths = Strengths { on_w, on_h };
        Self {
            settings: Online { k: k.get(), loss, strengths, decay, is_random_start, seed },
            columns,
        }
    }

    /// The memory of the rows of `earlier` followed by those of `block`, whose values are valid.
    fn absorb(
        &self,
        py: Python,
        earlier: Option<&OnlineMemory>,
        block: &PyMatrix,
        threads: usize,
    ) -> PyResult<OnlineMemory> {
        let earlier = earlier.map(|earlier| self.checked(earlier)).transpose()?;
        expect_shape("X", block.shape(), (block.shape().0.max(1), self.columns))?;
        let absorbed = block.borrowed(py, |block| {
            call(py, threads, |workers, _| match earlier {
                Some(earlier) => self.settings.absorb(earlier, block, workers),
                None => self.settings.absorb(&self.settings.empty(self.columns)?, block, workers),
            })
        });
        absorbed.map(OnlineMemory)
    }

    /// H, transposed.
    fn components(
        &self,
        py: Python,
        memory: &OnlineMemory,
        is_single: bool,
        threads: usize,
    ) -> PyResult<Output> {
        let memory = self.checked(memory)?;
        call(py, threads, |workers, _| {
            Output::of(&self.settings.components(memory, workers)?, is_single, workers)
        })
    }
}

impl OnlineRule {
    fn checked<'m>(&self, OnlineMemory(memory): &'m OnlineMemory) -> Result<&'m Memory> {
        expect_shape(
            "The stream's components",
            memory.components.shape(),
            (self.columns, self.settings.k),
        )
        .map(|()| memory)
    }
}
