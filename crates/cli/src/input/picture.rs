//! PNG and JPEG files as arrays of pixels.

use std::io::{Cursor, Read};

use anyhow::{Context, Result, bail, ensure};
use fusenest::{DType, TensorInfo};
use image::imageops::FilterType;
use image::metadata::Orientation;
use image::{DynamicImage, ImageDecoder, ImageFormat, ImageReader};

use crate::npy::Array;
use crate::session::Session;

/// What one pixel takes while it is resized: four floats.
const RESIZING_BYTES: usize = 16;

/// A decoded picture, turned upright.
pub struct Picture(DynamicImage);

/// Which axes of an input hold a picture. All others have size 1.
struct Axes {
    height: usize,
    width: usize,
    channels: Option<usize>,
}

impl Picture {
    pub fn read(reader: impl Read, session: &Session) -> Result<Self> {
        let mut bytes = Vec::new();
        reader.take(session.limits().file_bytes).read_to_end(&mut bytes)?;
        let format = image::guess_format(&bytes)?;
        ensure!(
            matches!(format, ImageFormat::Png | ImageFormat::Jpeg),
            "this picture's format is {format:?}; convert it to PNG or JPEG"
        );
        let damaged = "the picture is damaged or cut short";
        // The decoder would fill the missing part with grey.
        ensure!(format != ImageFormat::Jpeg || jpeg_is_whole(&bytes), damaged);
        let mut decoder =
            ImageReader::with_format(Cursor::new(bytes), format).into_decoder().context(damaged)?;
        session
            .check_memory(usize::try_from(decoder.total_bytes().saturating_mul(3)).unwrap_or(usize::MAX))?;
        let orientation = decoder.orientation().unwrap_or(Orientation::NoTransforms);
        let mut image = DynamicImage::from_decoder(decoder).context(damaged)?;
        image.apply_orientation(orientation);
        Ok(Self(image))
    }

    /// The pixels, stretched to the input's size. A dynamic height or width is the picture's own.
    pub fn pixels(self, input: &TensorInfo, session: &Session) -> Result<Array> {
        let mut shape = input.ty.shape.clone();
        for &axis in &input.dynamic_axes {
            shape[axis] = 1;
        }
        let axes = Axes::of(&shape)?;
        for (axis, size) in [(axes.height, self.0.height()), (axes.width, self.0.width())] {
            if input.dynamic_axes.contains(&axis) {
                shape[axis] = size as usize;
            }
        }
        let (height, width) = (shape[axes.height], shape[axes.width]);
        let widest = width.max(self.0.width() as usize);
        session.check_memory(height.saturating_mul(widest).saturating_mul(RESIZING_BYTES))?;
        let resized = self.0.resize_exact(width.try_into()?, height.try_into()?, FilterType::Triangle);

        let channels = axes.channels.map_or(1, |axis| shape[axis]);
        let mut pixels = match channels {
            1 => grey(resized),
            3 => resized.into_rgb8().into_raw(),
            _ => resized.into_rgba8().into_raw(),
        };
        if axes.channels.is_some_and(|axis| axis < axes.height) {
            let plane = |channel| pixels.iter().copied().skip(channel).step_by(channels);
            pixels = (0..channels).flat_map(plane).collect();
        }
        Ok(Array::raw(DType::U8.into(), shape, Cursor::new(pixels)))
    }
}

impl Axes {
    fn of(shape: &[usize]) -> Result<Self> {
        let (height, width, channels) = match shape {
            [1, _, _, 1 | 3 | 4] => (1, 2, Some(3)),
            [1, 1 | 3 | 4, _, _] => (2, 3, Some(1)),
            [_, _, 1 | 3 | 4] => (0, 1, Some(2)),
            [1 | 3 | 4, _, _] => (1, 2, Some(0)),
            [(2..), _] => (0, 1, None),
            _ => bail!("the input has shape {shape:?}, but one picture is [1, height, width, 1 or 3 or 4]"),
        };
        Ok(Self { height, width, channels })
    }
}

/// The weights are those of Pillow, OpenCV and TensorFlow, which prepare the training data.
fn grey(image: DynamicImage) -> Vec<u8> {
    let weigh = |[r, g, b]: [u32; 3]| ((299 * r + 587 * g + 114 * b + 500) / 1000) as u8;
    image.into_rgb8().pixels().map(|pixel| weigh(pixel.0.map(u32::from))).collect()
}

/// Whether an end marker follows a scan outside the leading segments, which may hold a thumbnail.
fn jpeg_is_whole(bytes: &[u8]) -> bool {
    const START_OF_SCAN: u8 = 0xda;
    const END: [u8; 2] = [0xff, 0xd9];
    let mut rest = bytes.get(2..).unwrap_or_default();
    while let [0xff, marker @ 0xc0..=0xfe, high, low, ..] = *rest
        && marker != START_OF_SCAN
    {
        rest = rest.get(2 + usize::from(u16::from_be_bytes([high, low]))..).unwrap_or_default();
    }
    rest.windows(2).any(|pair| pair == END)
}
