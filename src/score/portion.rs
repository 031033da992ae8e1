//! The parts into which a search divides an input's items. Start at [`Portion`].

use super::FEWEST_ITEMS;

/// Each item has a lot from 0 to 1, which depends only on its place in the input.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Portion {
    All,
    /// The first ninth of the lots, on which a candidate that is clearly wrong is dropped.
    Screening,
    /// The first third, on which the winner is chosen.
    Choosing,
    /// The other two thirds, which play no part in that.
    Confirming,
}

impl Portion {
    pub fn has(self, index: usize) -> bool {
        // Steps of the golden ratio spread each portion evenly, also over items that are sorted
        // by class or take turns among a few.
        const STEP: f64 = 0.618_033_988_749_894_9;
        let lot = (index as f64 * STEP).fract();
        match self {
            Self::All => true,
            Self::Screening => lot < 1.0 / 9.0,
            Self::Choosing => lot < 1.0 / 3.0,
            Self::Confirming => lot >= 1.0 / 3.0,
        }
    }

    /// What stands for it in an input of so many items. Too few are all kept for confirming.
    pub fn of(self, items: usize) -> Option<Self> {
        match self {
            Self::Screening => (items >= 18 * FEWEST_ITEMS).then_some(self),
            Self::Choosing => (items >= 3 * FEWEST_ITEMS).then_some(self),
            Self::Confirming if Self::Choosing.of(items).is_some() => Some(self),
            Self::Confirming | Self::All => Some(Self::All),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_item_both_chooses_and_confirms_and_each_class_has_its_share() {
        assert!((0..9000).all(|at| Portion::Choosing.has(at) != Portion::Confirming.has(at)));
        assert!((0..9000).all(|at| !Portion::Screening.has(at) || Portion::Choosing.has(at)));
        for classes in [1, 2, 3, 10] {
            let chosen = (0..300).filter(|item| Portion::Choosing.has(item * classes)).count();

            assert!(chosen.abs_diff(100) <= 3, "{classes}: {chosen}");
        }
    }
}
