//! A prior for W and H that is learnt from the observed entries, by empirical Bayes.
//!
//! An entry has the likelihood `exp(-D(x | y) / φ) / √φ`, for any β-divergence D and a dispersion
//! φ. Each component's column of W, and its row of H, has a prior with a mean μ and a concentration,
//! which is split into a barrier b and a spring s. With `u = w / μ`, the factors minimise
//!
//! ```text
//! D(X | W H) + φ Σ trust (b (u - 1 - ln u) + ½ s (u - 1)²)
//! ```
//!
//! with the sum over the entries of both. A row with nothing observed gets μ, no entry reaches zero,
//! and the trust falls as a row's observed entries grow in number. φ and the priors come from
//! Laplace's approximation of the evidence, with a diagonal Hessian (`MacKay` 1992). They follow the
//! scale of X and of each component, and φ vanishes with the noise.

mod descent;
mod fit;
mod hyperparameters;

pub use fit::learn;
