//! When a stream's components are worth fitting again.

/// In standard deviations: the rise that each block is allowed, and the sum of what exceeds that
/// at which the stream counts as changed.
const ALLOWANCE: f64 = 1.0;
const LIMIT: f64 = 4.0;
/// However steady the stream, the sum must also reach this much for each unit of a refit's price.
const REGRET: f64 = 0.1;
/// A block moves the variance as if it fell and rose no further than this, or a change would hide
/// itself.
const CLIP: (f64, f64) = (3.0, 1.25);
/// The standard deviation that is assumed at first, at a price of 1, and the least that is believed.
const FIRST_DEVIATION: f64 = 0.06;
const LEAST_DEVIATION: f64 = 0.01;
/// The newest block's least shares in the running mean and variance.
const MEAN_RATE: f64 = 0.05;
const VARIANCE_RATE: f64 = 0.15;
/// The blocks after which a stream that gives no cause is refitted: by then that costs little.
const ROUTINE: u64 = 1024;

/// Page's cumulative sum (1954) over the level of each block: the logarithm of its relative loss.
#[derive(Clone, Copy, Default)]
pub struct Watch {
    pub mean: f64,
    /// For one row, so that a short block may stray further. Zero until a block has been seen.
    pub variance: f64,
    /// The cumulative sum.
    pub excess: f64,
    /// The blocks since the stream began, or last changed.
    pub blocks: u64,
    pub has_changed: bool,
}

/// Why a refit is tried.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Cause {
    /// The loss has risen.
    Alarm,
    /// It is time for another look. Those come ever more rarely.
    Review,
}

impl Watch {
    /// The watch after a block, and any cause for a refit. The `price` of one is how many times
    /// more entries than the block it would visit.
    pub fn followed_by(
        self,
        level: f64,
        rows: f64,
        price: f64,
        has_unused: bool,
    ) -> (Self, Option<Cause>) {
        if self.variance == 0.0 {
            return (
                Self { mean: level, variance: FIRST_DEVIATION.powi(2) * price * rows, ..self },
                None,
            );
        }
        let deviation = (self.variance / rows).sqrt().max(LEAST_DEVIATION);
        let (rise, blocks) = (level - self.mean, self.blocks.saturating_add(1));
        let square = rise.clamp(-CLIP.0 * deviation, CLIP.1 * deviation).powi(2) * rows;
        // The assumed deviation gives way quickly to the measured one.
        let rate = VARIANCE_RATE.max(2.0 / (blocks as f64 + 3.0));
        // The first block met its own fit, which flatters it the more, the fewer entries it has.
        let flattery = if self.has_changed { 0.0 } else { (1.0 - 1.0 / price) / blocks as f64 };
        let next = Self {
            // A mean that lagged behind a steep fall would hide the next rise.
            mean: (self.mean + MEAN_RATE.max(flattery) * rise).min(level + LIMIT * deviation),
            variance: (self.variance + rate * (square - self.variance)).max(f64::MIN_POSITIVE),
            excess: (self.excess + rise - ALLOWANCE * deviation).max(0.0),
            blocks,
            ..self
        };
        if next.excess > (LIMIT * deviation).max(REGRET * price) {
            return (next, Some(Cause::Alarm));
        }
        let is_unsettled = self.has_changed || has_unused || blocks >= ROUTINE;
        let is_time = blocks.is_power_of_two() && 2.0 * blocks as f64 >= price;
        (next, (is_unsettled && is_time).then_some(Cause::Review))
    }

    /// After a refit that was kept, under which the block has this level.
    pub fn refitted(self, level: f64, cause: Cause) -> Self {
        let next = Self { mean: level, excess: 0.0, blocks: self.blocks.saturating_add(1), ..self };
        match cause {
            Cause::Alarm => Self { blocks: 0, has_changed: true, ..next },
            Cause::Review => next,
        }
    }

    /// After a refit that found nothing. A false alarm doubles the variance, to make them rare.
    pub fn unchanged(self, cause: Cause) -> Self {
        match cause {
            Cause::Alarm => Self { variance: 2.0 * self.variance, excess: 0.0, ..self },
            Cause::Review => self,
        }
    }
}
