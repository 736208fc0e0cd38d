//! Everything that can go wrong, with the offending value and its position.

/// A result whose failure is an [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failure that the caller can act on. Bugs, such as a wrong shape in a kernel, assert instead.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("The entry weights do not have the layout of X.")]
    WeightLayout,
    #[error("shape[{axis}] is {length}, but a dimension cannot be negative.")]
    NegativeDimension { axis: usize, length: i64 },

    #[error("shape[{axis}] is {length}, past the limit of {limit} for a sparse matrix.")]
    DimensionTooLarge { axis: usize, length: i64, limit: i64 },

    #[error("indptr has length {found}, but the shape needs length {expected}.")]
    PointerCount { found: usize, expected: usize },

    #[error("indptr[0] is {found}, but it must be 0.")]
    PointerStart { found: i64 },

    #[error("indptr[{position}] is {found}, below the {previous} before it; indptr must not fall.")]
    PointerFalls { position: usize, found: i64, previous: i64 },

    #[error("indptr[{position}] is {found}, but it must end at the stored count, {stored}.")]
    PointerEnd { position: usize, found: i64, stored: usize },

    #[error("data has length {values}, but indices has length {indices}; they must be equal.")]
    ValueCount { values: usize, indices: usize },

    #[error("indices[{position}] is {found}, out of range for a dimension of {length}.")]
    IndexOutOfRange { position: usize, found: i64, length: usize },

    #[error("{name} has shape {found:?}, but shape {expected:?} is needed.")]
    Shape { name: &'static str, found: (usize, usize), expected: (usize, usize) },

    #[error("Cannot allocate {:.1} GiB. Ask for fewer components, or pass a smaller matrix.", .bytes / f64::from(1 << 30))]
    OutOfMemory { bytes: f64 },

    #[error(
        "This needs {:.0} MB, but the container's memory limit leaves {:.0} MB. Raise the limit, ask for fewer components, or pass a smaller matrix.",
        .bytes / 1e6,
        .room / 1e6
    )]
    MemoryLimit { bytes: f64, room: f64 },

    #[error(
        "The arithmetic overflowed in {stage}. Rescale X, and do not change it during the call."
    )]
    NotFinite { stage: &'static str },

    #[error("{0} needs the whole matrix in memory.")]
    NeedsMemory(&'static str),

    #[error("A message between the solver and a block is damaged: {0}")]
    Message(#[from] postcard::Error),

    #[error(
        "A message is from the build {found} of rankfold, but this is {expected}. Install the same build everywhere."
    )]
    OtherBuild { found: String, expected: &'static str },

    /// The caller asked to stop, or a callback of the caller's failed; the caller holds the cause.
    #[error("The call was interrupted.")]
    Interrupted,
}

/// Refuses a shape from the caller that is not the expected one.
pub fn expect_shape(
    name: &'static str,
    found: (usize, usize),
    expected: (usize, usize),
) -> Result<()> {
    if found == expected { Ok(()) } else { Err(Error::Shape { name, found, expected }) }
}
