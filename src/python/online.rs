//! NMF of a stream: its settings, and its memory.

use super::arrays::{Floats, Output, Vector, owned, vector_field};
use super::call::call;
use super::matrix::PyMatrix;
use crate::linalg::Totals;
use crate::matrix::{ColumnTotals, Factor};
use crate::model::{Constraint, Divergence, Loss, Strengths};
use crate::nmf::{Memory, Online, Tally, Watch};
use crate::runtime::{Result, expect_shape};
use pyo3::prelude::*;
use pyo3::types::PyDict;
use std::num::NonZeroUsize;

#[derive(FromPyObject, IntoPyObject)]
#[pyo3(from_item_all)]
struct TallyFields {
    rows: f64,
    weight: f64,
    positives: f64,
    squares: f64,
    loss: f64,
}

#[derive(FromPyObject, IntoPyObject)]
#[pyo3(from_item_all)]
struct WatchFields {
    mean: f64,
    variance: f64,
    excess: f64,
    blocks: u64,
    has_changed: bool,
}

/// All that a stream remembers. It never changes.
#[pyclass(frozen, module = "rankfold._rankfold")]
pub struct OnlineMemory(Memory);

#[pymethods]
impl OnlineMemory {
    /// The inverse of `fields`.
    #[new]
    #[pyo3(signature = (*, components, cross, denominator, gram, sums, squares, tally, watch))]
    #[allow(clippy::too_many_arguments)]
    fn new(
        py: Python,
        components: Floats,
        cross: Floats,
        denominator: Floats,
        gram: Floats,
        sums: Vector,
        squares: Vector,
        tally: TallyFields,
        watch: WatchFields,
    ) -> PyResult<Self> {
        let (components, cross) = (components.view()?, cross.view()?);
        let (denominator, gram) = (denominator.view()?, gram.view()?);
        let (n_columns, k) = components.shape();
        expect_shape("cross", cross.shape(), (n_columns, k))?;
        expect_shape("gram", gram.shape(), (k, k))?;
        let columns = ColumnTotals {
            sums: owned("sums", &sums, k)?,
            products: owned("squares", &squares, k)?,
        };
        let TallyFields { rows, weight, positives, squares, loss } = tally;
        let WatchFields { mean, variance, excess, blocks, has_changed } = watch;
        call(py, 1, |workers, _| {
            Ok(Self(Memory {
                components: components.factor("components", n_columns, workers)?,
                cross: cross.factor("cross", n_columns, workers)?,
                denominator: denominator.factor("denominator", denominator.shape().0, workers)?,
                w: Totals { gram: gram.factor("gram", k, workers)?, columns },
                tally: Tally { rows, weight, positives, squares, loss },
                watch: Watch { mean, variance, excess, blocks, has_changed },
            }))
        })
    }

    /// Copies of everything, by the names that the constructor takes.
    fn fields<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        let Memory { components, cross, denominator, w: weights, tally, watch } = &self.0;
        let fields = PyDict::new(py);
        for (name, factor) in
            [("components", components), ("cross", cross), ("denominator", denominator)]
        {
            fields.set_item(name, call(py, 1, |workers, _| Output::of(factor, true, workers))?)?;
        }
        fields.set_item(
            "gram",
            call(py, 1, |workers, _| Output::of(&weights.gram, false, workers))?,
        )?;
        fields.set_item("sums", vector_field(py, weights.columns.sums.clone()))?;
        fields.set_item("squares", vector_field(py, weights.columns.products.clone()))?;
        let Tally { rows, weight, positives, squares, loss } = *tally;
        fields.set_item("tally", TallyFields { rows, weight, positives, squares, loss })?;
        let Watch { mean, variance, excess, blocks, has_changed } = *watch;
        fields.set_item("watch", WatchFields { mean, variance, excess, blocks, has_changed })?;
        Ok(fields)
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

    /// Whether it has seen nothing but zeros.
    #[getter]
    fn is_blank(&self) -> bool {
        self.0.tally.squares == 0.0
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
    /// multiplies the weights of those before it by `decay`. `fixed` and `start` are transposed.
    #[new]
    #[pyo3(signature = (columns, k, *, beta, on_w, on_h, decay, fixed, start, is_random_start, seed, is_spa_start=false))]
    #[allow(clippy::too_many_arguments)]
    fn new(
        py: Python,
        columns: usize,
        k: NonZeroUsize,
        beta: f64,
        on_w: (f64, f64),
        on_h: (f64, f64),
        decay: f64,
        fixed: Option<Floats>,
        start: Option<Floats>,
        is_random_start: bool,
        seed: u64,
        is_spa_start: bool,
    ) -> PyResult<Self> {
        let k = k.get();
        let copy = |name, array: Option<Floats>, fewest: usize| -> PyResult<Option<Factor<f64>>> {
            let Some(array) = array else { return Ok(None) };
            let view = array.view()?;
            expect_shape(name, view.shape(), (columns, view.shape().1.clamp(fewest, k)))?;
            call(py, 1, |workers, _| view.factor(name, columns, workers)).map(Some)
        };
        let settings = Online {
            k,
            loss: Loss::of(Divergence::of(beta)),
            strengths: Strengths { on_w, on_h },
            decay,
            constraint: Constraint {
                components: copy("fixed_components", fixed, 1)?.unwrap_or_default(),
                ..Constraint::default()
            },
            start: copy("H", start, k)?,
            is_random_start,
            is_spa_start,
            seed,
        };
        Ok(Self { settings, columns })
    }

    /// The memory of the rows of `earlier` followed by those of `block`, whose values are valid.
    fn absorb(
        &self,
        py: Python,
        earlier: Option<&OnlineMemory>,
        block: &PyMatrix,
        threads: usize,
    ) -> PyResult<OnlineMemory> {
        let Self { settings, columns } = self;
        let earlier = earlier.map(|earlier| self.checked(earlier)).transpose()?;
        expect_shape("X", block.shape(), (block.shape().0.max(1), *columns))?;
        let absorbed = block.borrowed(py, |block| {
            call(py, threads, |workers, _| {
                let Some(earlier) = earlier else {
                    let empty = Memory::empty(settings.loss, *columns, settings.k)?;
                    return settings.absorb(&empty, block, workers);
                };
                settings.absorb(earlier, block, workers)
            })
        });
        absorbed.map(OnlineMemory)
    }

    /// The memory of the same rows, had each column been multiplied by its ratio.
    fn rescaled(
        &self,
        py: Python,
        memory: &OnlineMemory,
        ratios: Vector,
        threads: usize,
    ) -> PyResult<OnlineMemory> {
        let (memory, ratios) = (self.checked(memory)?, owned("ratios", &ratios, self.columns)?);
        call(py, threads, |workers, _| memory.rescaled(&ratios, self.settings.loss, workers))
            .map(OnlineMemory)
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
        let (columns, k) = (self.columns, self.settings.k);
        expect_shape("The stream's components", memory.components.shape(), (columns, k))?;
        let rows = Memory::denominator_rows(self.settings.loss, columns);
        expect_shape("The stream's denominator", memory.denominator.shape(), (rows, k))?;
        Ok(memory)
    }
}
