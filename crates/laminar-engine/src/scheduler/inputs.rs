//! What a pass gives a program's inputs: each row's adapter, an image's embeddings, and the angles of multimodal RoPE.

use laminar_ir::ports::{self, ADAPTER, ANGLES, IS_IMAGE};
use laminar_ir::{Cut, Program};
use laminar_model::ImageRows;
use laminar_runtime::{Input, Row};

use super::sequence::Sequence;
use crate::vision::push_turn;

/// What an input holds.
#[derive(Clone, Copy)]
enum Content {
    Adapter,
    IsImage,
    /// A view's embeddings of this index.
    Image(usize),
    Angles,
    /// An edited program's own input.
    Zeros,
}

struct Port {
    name: String,
    width: usize,
    content: Content,
    values: Vec<f32>,
}

/// The inputs of the current pass. A row of plain text with no adapter has none, and so reads zeros.
pub(super) struct PassInputs {
    ports: Vec<Port>,
    rows: usize,
    /// Each of RoPE's frequencies, with the axis that it follows: time, down or across. Empty unless RoPE is multimodal.
    frequencies: Vec<(f64, usize)>,
    image_token: u32,
}

impl PassInputs {
    pub fn new(program: &Program, image_rows: ImageRows) -> Self {
        let mut frequencies = Vec::new();
        if let Some((sections, rope)) = image_rows.rope_sections.zip(program.ropes.first()) {
            // The three axes take turns, until a section has had its pairs.
            let axis = |pair: usize| match pair % 3 {
                axis @ 1.. if pair / 3 < sections[axis - 1] => axis,
                _ => 0,
            };
            frequencies
                .extend(rope.frequencies().into_iter().enumerate().map(|(pair, frequency)| (frequency, axis(pair))));
        }
        let port = |(_, port): (usize, &laminar_ir::Port)| {
            let image = (0..=image_rows.taps).find(|index| port.name == ports::image(*index));
            let content = match (port.name.as_str(), port.width) {
                (ADAPTER, 1) => Content::Adapter,
                (IS_IMAGE, 1) => Content::IsImage,
                (ANGLES, width) if width == 2 * frequencies.len() => Content::Angles,
                (_, width) => image.filter(|_| width == program.width).map_or(Content::Zeros, Content::Image),
            };
            Port { name: port.name.clone(), width: port.width, content, values: Vec::new() }
        };
        let ports = program.inputs_of(Cut::Step).map(port).collect();
        Self { ports, rows: 0, frequencies, image_token: image_rows.token }
    }

    pub fn clear(&mut self) {
        self.rows = 0;
        self.ports.iter_mut().for_each(|port| port.values.clear());
    }

    /// `row` of `sequence`, reading whatever inputs it needs.
    pub fn supply(&mut self, mut row: Row, sequence: &Sequence) -> Row {
        let job = &sequence.job;
        let image = sequence.image_row(row.position);
        let place = job.images.rope_position(row.position);
        let is_moved = !self.frequencies.is_empty() && place != [row.position; 3];
        if self.ports.is_empty() || (job.adapter == 0 && image.is_none() && !is_moved) {
            return row;
        }
        for Port { width, content, values, .. } in &mut self.ports {
            match (*content, image) {
                (Content::Adapter, _) => values.push(job.adapter as f32),
                (Content::IsImage, Some(_)) => values.push(1.0),
                (Content::Image(index), Some((embeddings, at))) => {
                    values.extend(&embeddings[index][at * *width..][..*width])
                }
                (Content::Angles, _) => {
                    // `rope` has turned the row to its position in the sequence already.
                    let angle =
                        |&(frequency, axis): &(f64, usize)| (place[axis] as f64 - row.position as f64) * frequency;
                    push_turn(values, self.frequencies.iter().map(angle));
                }
                _ => values.resize(values.len() + *width, 0.0),
            }
        }
        if image.is_some() {
            row.token = self.image_token;
        }
        self.rows += 1;
        row.input(self.rows - 1).ahead(job.images.ahead(row.position))
    }

    /// The values by name, unless no row reads any.
    pub fn named(&self) -> Option<Vec<Input<'_>>> {
        (self.rows > 0).then(|| self.ports.iter().map(|port| (port.name.as_str(), &port.values[..])).collect())
    }
}
