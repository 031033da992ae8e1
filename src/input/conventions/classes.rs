//! The picture processors of `transformers` that runner follows, and each one's defaults.
//!
//! `scripts/conventions/pictures.py` holds this table against the library.

use crate::input::resize::Interpolation::{self, Bicubic, Bilinear, Lanczos};
use crate::input::sizing::Size;

/// Which code a class runs. Most classes differ only in their defaults.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Family {
    /// Resizes, crops, normalises, and pads to `pad_size`.
    Plain,
    /// The same, but `do_pad` means nothing to it.
    Unpadded,
    /// Resizes and normalises.
    ResizeOnly,
    ConvNext,
    Detr,
    Donut,
    Dpt,
    EfficientNet,
    Glpn,
    Janus,
    Levit,
    Llava,
    MaskFormer,
    MobileVit,
    Perceiver,
    PoolFormer,
    PpLcNet,
    Sam,
    Swin2Sr,
    TextNet,
    Vilt,
    Yolos,
}

/// A `size`, as a file or a class gives it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Sides {
    None,
    Both(Size),
    Shorter(usize),
    ShorterAndLonger(usize, usize),
    Longer(usize),
    Within(Size),
}

/// A mean and a standard deviation, on the scale of 0 to 1.
type Moments = [[f64; 3]; 2];

const HALVES: Moments = [[0.5; 3]; 2];
const IMAGENET: Moments = [[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]];
const CLIP: Moments = [[0.48145466, 0.4578275, 0.40821073], [0.26862954, 0.26130258, 0.27577711]];

#[derive(Clone, Copy, Debug)]
pub struct Class {
    /// Without `ImageProcessor`.
    pub name: &'static str,
    pub family: Family,
    pub size: Sides,
    /// Whether a `size` of one number is a square, and not the shorter side.
    pub number_is_square: bool,
    pub interpolation: Interpolation,
    pub antialias: bool,
    /// Whether it resizes real numbers, and so does not clip what a filter overshoots.
    pub resizes_reals: bool,
    pub crop_size: Option<Size>,
    pub crops: bool,
    pub moments: Moments,
    pub normalises: bool,
    pub rescale_factor: f64,
    pub pads: bool,
    pub pad_size: Option<Size>,
}

const fn square(side: usize) -> Sides {
    Sides::Both([side; 2])
}

const fn class(
    name: &'static str,
    family: Family,
    size: Sides,
    interpolation: Interpolation,
    moments: Moments,
) -> Class {
    Class {
        name,
        family,
        size,
        number_is_square: matches!(size, Sides::Both(_) | Sides::Longer(_)),
        interpolation,
        antialias: true,
        resizes_reals: false,
        crop_size: None,
        crops: false,
        moments,
        normalises: true,
        rescale_factor: 1.0 / 255.0,
        pads: false,
        pad_size: None,
    }
}

impl Class {
    const fn cropping(self, side: usize) -> Self {
        Self { crops: true, ..self.able_to_crop(side) }
    }

    const fn able_to_crop(self, side: usize) -> Self {
        Self { crop_size: Some([side; 2]), ..self }
    }

    const fn padding(self, pad_size: Option<Size>) -> Self {
        Self { pads: true, pad_size, ..self }
    }

    const fn raw(self) -> Self {
        Self { normalises: false, ..self }
    }

    const fn number_is_shorter_side(self) -> Self {
        Self { number_is_square: false, ..self }
    }

    const fn on_reals(self, antialias: bool) -> Self {
        Self { resizes_reals: true, antialias, ..self }
    }
}

const OF_DETR: Sides = Sides::ShorterAndLonger(800, 1333);

#[rustfmt::skip]
pub const CLASSES: &[Class] = {
    use Family::*;
    use Sides::{Both, Longer, Shorter, Within};
    &[
        class("Beit", Unpadded, square(224), Bicubic, HALVES).able_to_crop(224),
        class("Bit", Plain, Shorter(224), Bicubic, CLIP).cropping(224),
        class("Blip", Plain, square(384), Bicubic, CLIP),
        class("CLIP", Plain, Shorter(224), Bicubic, CLIP).cropping(224),
        Class { rescale_factor: 0.0078, ..class("Chameleon", Plain, Shorter(512), Lanczos, [[1.0; 3]; 2]).cropping(512) },
        class("ChineseCLIP", Plain, Shorter(224), Bicubic, CLIP).cropping(224),
        class("ConditionalDetr", Detr, OF_DETR, Bilinear, IMAGENET).padding(None),
        class("ConvNext", ConvNext, Shorter(384), Bicubic, HALVES),
        class("DINOv3ViT", Unpadded, square(224), Bilinear, IMAGENET).on_reals(true),
        class("DPT", Dpt, square(384), Bicubic, HALVES),
        class("DeepseekVL", Janus, square(384), Bicubic, CLIP).padding(None),
        class("DeformableDetr", Detr, OF_DETR, Bilinear, IMAGENET).padding(None),
        class("DeiT", Plain, square(256), Bicubic, HALVES).cropping(224),
        class("DepthPro", ResizeOnly, square(1536), Bilinear, HALVES).on_reals(false),
        class("Detr", Detr, OF_DETR, Bilinear, IMAGENET).padding(None),
        class("Donut", Donut, Both([1920, 2560]), Bilinear, HALVES).padding(None),
        class("EfficientNet", EfficientNet, square(346), Bicubic, HALVES).able_to_crop(289),
        class("GLPN", Glpn, Sides::None, Bilinear, HALVES).raw(),
        class("Gemma3", ResizeOnly, square(224), Bilinear, HALVES),
        class("GotOcr2", ResizeOnly, square(384), Bicubic, CLIP),
        class("GroundingDino", Detr, OF_DETR, Bilinear, IMAGENET).padding(None),
        class("Janus", Janus, square(384), Bicubic, CLIP).padding(None),
        class("LayoutLMv3", Unpadded, square(224), Bilinear, HALVES),
        class("Levit", Levit, Shorter(224), Bicubic, IMAGENET).cropping(224),
        class("Llava", Llava, Shorter(224), Bicubic, CLIP).cropping(224),
        class("Mask2Former", MaskFormer, OF_DETR, Bilinear, IMAGENET),
        class("MaskFormer", MaskFormer, OF_DETR, Bilinear, IMAGENET),
        class("MobileNetV1", Plain, Shorter(256), Bilinear, HALVES).cropping(224),
        class("MobileNetV2", Unpadded, Shorter(256), Bilinear, HALVES).cropping(224),
        class("MobileViT", MobileVit, Shorter(224), Bicubic, HALVES).cropping(256).raw(),
        class("OwlViT", Plain, square(768), Bicubic, CLIP).able_to_crop(768),
        class("PI0", Plain, Within([224; 2]), Bicubic, HALVES).padding(Some([224; 2])),
        class("PPChart2Table", Plain, square(1024), Bicubic, CLIP),
        class("PPLCNet", PpLcNet, square(256), Bilinear, [[0.406, 0.456, 0.485], [0.225, 0.224, 0.229]]).cropping(224),
        class("Perceiver", Perceiver, square(224), Bicubic, IMAGENET).cropping(256),
        class("PoolFormer", PoolFormer, Shorter(224), Bicubic, IMAGENET).cropping(224),
        class("PromptDepthAnything", Dpt, square(384), Bicubic, HALVES),
        class("Pvt", Plain, square(224), Bicubic, IMAGENET),
        class("RTDetr", Detr, square(640), Bilinear, IMAGENET).raw().number_is_shorter_side(),
        class("RfDetr", Detr, OF_DETR, Bilinear, IMAGENET).padding(None).on_reals(false),
        class("Sam", Sam, Longer(1024), Bilinear, IMAGENET).padding(Some([1024; 2])),
        class("Sam2", Plain, square(1024), Bilinear, IMAGENET),
        class("Sam3", Plain, square(1008), Bilinear, HALVES),
        class("SegGpt", ResizeOnly, square(448), Bicubic, IMAGENET),
        class("Segformer", ResizeOnly, square(512), Bilinear, IMAGENET),
        class("Siglip", Plain, square(224), Bicubic, HALVES).number_is_shorter_side(),
        class("SuperPoint", ResizeOnly, Both([640, 480]), Bilinear, HALVES).raw().number_is_shorter_side(),
        class("Swin2SR", Swin2Sr, Sides::None, Bilinear, HALVES).raw().padding(None),
        class("TextNet", TextNet, Shorter(640), Bilinear, IMAGENET).able_to_crop(224),
        class("Tipsv2", Plain, square(448), Bilinear, HALVES).raw(),
        class("Tipsv2Dpt", Plain, square(448), Bilinear, HALVES).raw(),
        class("ViT", Plain, square(224), Bilinear, HALVES),
        class("Vilt", Vilt, Shorter(384), Bicubic, HALVES).padding(None),
        class("Yolos", Yolos, OF_DETR, Bilinear, IMAGENET).padding(None),
    ]
};

/// The class of a file that names none, by the `model_type` of its model. Such files are old.
pub fn name_for_model(model_type: &str) -> Option<&'static str> {
    Some(match model_type {
        "vit" | "vit_mae" | "vit_msn" | "swin" | "swinv2" => "ViT",
        "convnext" | "convnextv2" | "cvt" | "regnet" | "resnet" => "ConvNext",
        "beit" => "Beit",
        "clip" => "CLIP",
        "deit" => "DeiT",
        "detr" => "Detr",
        _ => return None,
    })
}
