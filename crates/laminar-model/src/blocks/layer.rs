//! Wraps bodies in residual blocks, and those in layers.

use crate::reading::keys::{FEED_FORWARD_NORM, Key, POST_ATTENTION_NORM, POST_FEED_FORWARD_NORM};
use crate::reading::scope::Scope;
use crate::{Body, Layer, ResidualBlock};

impl Scope<'_> {
    /// The usual layer: a mixer and then a feed-forward, each with an RMSNorm ahead of it.
    pub fn pre_norm_layer(&self, mixer: Body, feed_forward: Body) -> Layer {
        Layer::of([self.mixer_block(mixer), self.feed_forward_block(FEED_FORWARD_NORM, feed_forward)])
    }

    /// A layer of these two blocks, with an RMSNorm after each.
    pub fn post_norm_layer(&self, mut mixer: ResidualBlock, mut feed_forward: ResidualBlock) -> Layer {
        mixer.post_norm = Some(self.norm("mixer_post_norm", POST_ATTENTION_NORM, self.model.width));
        feed_forward.post_norm = Some(self.norm("ffn_post_norm", POST_FEED_FORWARD_NORM, self.model.width));
        Layer::of([mixer, feed_forward])
    }

    /// A mixer, with the usual RMSNorm ahead of it.
    pub fn mixer_block(&self, mixer: Body) -> ResidualBlock {
        let pre_norm = self.norm("mixer_norm", Key("input_layernorm", "attn_norm"), self.model.width);
        ResidualBlock { pre_norm: Some(pre_norm), ..ResidualBlock::of(mixer) }
    }

    /// A feed-forward, with the RMSNorm in the module `norm` ahead of it.
    pub fn feed_forward_block(&self, norm: Key, feed_forward: Body) -> ResidualBlock {
        let pre_norm = self.norm("ffn_norm", norm, self.model.width);
        ResidualBlock { pre_norm: Some(pre_norm), ..ResidualBlock::of(feed_forward) }
    }
}
