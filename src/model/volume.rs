//! A penalty on the volume that the components span.

/// `½ strength log det(I + C / softness)` (Leplat, Ang and Gillis 2019).
///
/// C holds the components' cosines, so that no rescaling can dodge it. If W's rows sum to 1, it is
/// instead their Gram matrix about their centre, in units of a row's mean square.
#[derive(Clone, Copy)]
pub struct Volume {
    pub strength: f64,
    /// The eigenvalue of C below which a direction is hardly charged for.
    pub softness: f64,
}
