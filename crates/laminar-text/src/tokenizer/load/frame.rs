//! The special tokens that the `post_processor` of a `tokenizer.json` puts around a text, and between the texts of a pair.

use std::path::Path;

use serde::Deserialize;
use serde_json::Value;

use crate::TextError;
use crate::tokenizer::{Frame, Joint};

/// The most special tokens in a frame.
const MAX_FRAME_TOKENS: usize = 16;
const KNOWN: &str = "ByteLevel, TemplateProcessing, BertProcessing, RobertaProcessing";

pub(super) fn frame_of(processor: &Value, vocab_size: usize, path: &Path) -> Result<Frame, TextError> {
    let problem = format!("its post-processor is not one text among at most {MAX_FRAME_TOKENS} known special tokens");
    let malformed = || TextError::malformed(path.display(), &problem);
    let mut frame = Frame::default();
    for step in processor["processors"].as_array().map_or(std::slice::from_ref(processor), Vec::as_slice) {
        let token = |role: &str| u32::deserialize(&step[role][1]).map_err(|_| malformed());
        let outer = match step["type"].as_str() {
            None | Some("ByteLevel") => continue,
            Some("TemplateProcessing") => template_frame(step).ok_or_else(malformed)?,
            Some("BertProcessing") => Frame::of_bert(token("cls")?, token("sep")?),
            Some("RobertaProcessing") => Frame::of_roberta(token("cls")?, token("sep")?),
            Some(name) => return Err(TextError::unsupported("post-processor", name, KNOWN)),
        };
        let before = [outer.before, frame.before].concat();
        frame = Frame { before, after: [frame.after, outer.after].concat(), joint: outer.joint };
        let mut ids = frame.before.iter().chain(&frame.after);
        if ids.clone().count() > MAX_FRAME_TOKENS || ids.any(|&id| id as usize >= vocab_size) {
            return Err(malformed());
        }
    }
    Ok(frame)
}

impl Frame {
    pub(super) fn of_bert(first: u32, separator: u32) -> Self {
        let joint = Joint { between: vec![separator], starts_segment: true };
        Self { before: vec![first], after: vec![separator], joint: Some(joint) }
    }

    pub(super) fn of_roberta(first: u32, separator: u32) -> Self {
        let joint = Joint { between: vec![separator; 2], starts_segment: false };
        Self { joint: Some(joint), ..Self::of_bert(first, separator) }
    }
}

/// The frame of one `TemplateProcessing` step, or `None` if the step is malformed.
fn template_frame(step: &Value) -> Option<Frame> {
    let [before, after] = <[_; 2]>::try_from(between_texts(step, "single")?).ok()?;
    let joint = match between_texts(step, "pair").as_deref() {
        Some([first, between, last]) if *first == before && *last == after => {
            let is_second = |piece: &Value| piece["Sequence"]["id"] == "B" && piece["Sequence"]["type_id"] == 1;
            Some(Joint { between: between.clone(), starts_segment: step["pair"].as_array()?.iter().any(is_second) })
        }
        _ => None,
    };
    Some(Frame { before, after, joint })
}

/// The ids before, between and after the texts of one of a step's templates.
fn between_texts(step: &Value, template: &str) -> Option<Vec<Vec<u32>>> {
    let pieces = step[template].as_array().filter(|pieces| pieces.len() <= MAX_FRAME_TOKENS + 1)?;
    let ids_of =
        |piece: &Value| Vec::deserialize(&step["special_tokens"][piece["SpecialToken"]["id"].as_str()?]["ids"]).ok();
    let ids = |pieces: &[Value]| Some(pieces.iter().map(ids_of).collect::<Option<Vec<Vec<u32>>>>()?.concat());
    pieces.split(|piece| piece.get("Sequence").is_some()).map(ids).collect()
}
