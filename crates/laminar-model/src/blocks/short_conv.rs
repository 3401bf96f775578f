//! Reads the gated short convolution.

use crate::reading::keys::Key;
use crate::reading::scope::Scope;
use crate::{Care, Linear, ModelError, ShortConv};

impl Scope<'_> {
    pub fn short_conv(&self) -> Result<ShortConv, ModelError> {
        let settings = &self.model.settings;
        let width = self.model.width;
        let biased = settings.flag(Key("conv_bias", ""))?;
        let parts = [("in_gate", width, Care::Plain), ("out_gate", width, Care::Plain), ("v", width, self.sensitive())];
        let [in_gate, out_gate, value] = self.split(Key("conv.in_proj", "shortconv.in_proj"), 1, width, biased, parts);
        let shape = [width, settings.size(Key("conv_L_cache", "shortconv.l_cache"))?];
        let Linear { weight: taps, bias } =
            self.linear("taps", Key("conv.conv", "shortconv.conv"), shape, biased, Care::Keep);
        let out = self.linear("out", Key("conv.out_proj", "shortconv.out_proj"), [width, width], biased, Care::Plain);
        Ok(ShortConv { in_gate, out_gate, value, taps, bias, out })
    }
}
