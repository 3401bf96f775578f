//! What passes produce and back ends consume.

mod bound;
mod constant;
mod layout;
mod listing;
mod manifest;
mod program;
mod rope_table;
mod row_cut;
mod scratch_map;
mod spatial;
mod stored;
mod work;

pub use bound::{BoundStage, BoundStep, Exchange, Operand, PassSize, bind};
pub use constant::Constant;
pub(crate) use constant::open_constant;
pub use layout::{BlockState, Layout, Placed, PlacedState, Pool};
pub use manifest::{Portion, Runs, Shard, TpManifest};
pub use program::{Binding, LayerKind, PREFILL_CHUNK, Packing, Program, Target};
pub use rope_table::Angles;
pub use row_cut::RowCut;
pub use scratch_map::ScratchMap;
pub use spatial::{Access, Buffer, MemorySpace, RowSet, RowTiling, Span, SpatialProgram, Stage, Step, Task, Wait};
pub use stored::StoredWeight;
pub use work::{EvenPass, Work};
