//! Takes a truth's boxes from the size that it states to the picture as it is read.
//! Start at [`Frame`].

use anyhow::{Result, bail};
use image::metadata::Orientation;

use crate::input::sizing::Size;

/// What is known of one picture.
pub struct Frame {
    /// The width and height in the truth.
    pub stated: [f64; 2],
    pub stored: Size,
    pub orientation: Orientation,
}

impl Frame {
    /// Whether the stated size can only be that of the pixels before their EXIF rotation.
    pub fn is_of_stored_pixels(&self) -> bool {
        self.has_shape(self.stored) && !self.has_shape(self.upright())
    }

    /// Fails unless the picture is the stated one, or a larger or smaller copy of it.
    pub fn check(&self, is_stored: bool) -> Result<()> {
        let [width, height] = if is_stored { self.stored } else { self.upright() };
        if !self.has_shape([width, height]) {
            bail!(
                "its `width` and `height` are {}×{}, and the picture is {width}×{height}\n\
                 help: give the pictures for which the boxes were drawn",
                self.stated[0],
                self.stated[1]
            );
        }
        Ok(())
    }

    /// A box's left, top, right and bottom in the upright picture.
    pub fn place(&self, corners: [f64; 4], is_stored: bool) -> [f64; 4] {
        let size = if is_stored { self.stored } else { self.upright() }.map(|side| side as f64);
        let [left, top, right, bottom] =
            [0, 1, 2, 3].map(|at| corners[at] * (size[at % 2] / self.stated[at % 2]));
        let across = [left, right];
        let down = [top, bottom];
        let back = [size[0] - right, size[0] - left];
        let up = [size[1] - bottom, size[1] - top];
        let [x, y] = match self.orientation {
            _ if !is_stored => [across, down],
            Orientation::NoTransforms => [across, down],
            Orientation::FlipHorizontal => [back, down],
            Orientation::FlipVertical => [across, up],
            Orientation::Rotate180 => [back, up],
            Orientation::Rotate90 => [up, across],
            Orientation::Rotate270 => [down, back],
            Orientation::Rotate90FlipH => [down, across],
            Orientation::Rotate270FlipH => [up, back],
        };
        [x[0], y[0], x[1], y[1]]
    }

    fn upright(&self) -> Size {
        use Orientation::*;
        let [width, height] = self.stored;
        match self.orientation {
            Rotate90 | Rotate270 | Rotate90FlipH | Rotate270FlipH => [height, width],
            NoTransforms | FlipHorizontal | FlipVertical | Rotate180 => [width, height],
        }
    }

    /// Whether resizing the larger of the two sizes could have given the other, to a pixel.
    fn has_shape(&self, size: Size) -> bool {
        let [width, height] = size.map(|side| side as f64);
        let [stated_width, stated_height] = self.stated;
        let longest = width.max(height).max(stated_width).max(stated_height);
        (width * stated_height - height * stated_width).abs() <= longest
    }
}
