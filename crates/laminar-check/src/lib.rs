//! The checker. It certifies that a lowered program computes its graphs, with no deadlock, race or stray access.
//!
//! # Why it is sound
//!
//! **What is trusted.** The graphs, and the definitions of ops and of operand formats in `laminar-ir`. No pass is
//! trusted, and the checker shares no code with one. Of a back end it is assumed that a tile starts only once its stage's
//! waits are over, that a site runs one tile at a time and takes stages in order, and that a kernel touches only what its
//! step names. Of the runtime it is assumed that rows are admitted only with tokens, positions and sequences in range,
//! and each (sequence, position) once in a pass. A page table is an index like those, and is checked where it enters: it
//! covers its sequence's positions with pages of the pool, and a page that the pass writes is in no other entry of any table.
//!
//! **The claim.** For any number of rows up to the maximum, at any positions in the context, and whichever sites run
//! whichever tiles: the pass ends, no two tiles race, every access is in bounds, and each op is computed once from the
//! values that its graph names.
//!
//! The argument goes from the small to the large. Each step relies on those before it, and is one file.
//!
//! 1. `kind/buffers`: every buffer holds a tensor of the graph, in a format and a memory space that suit it, with room for
//!    a full pass. After this, two buffers share a byte only if their memory spaces overlap, which is simple to test.
//! 2. `kind/tiles`: a stage's column tiles cover each result exactly once. Each tile reads exactly the columns that the op
//!    says its result depends on, in the rows that belong with its own. Whatever a stage writes, it touches only through
//!    that same tile. So the tiles of one stage cannot race, and together they compute what one whole-tensor step would.
//!    Rows are never enumerated: an access names a set of rows, and sets are compared by name. That is why one check
//!    covers every size of pass, and a back end may cut a tile between any two rows, unless an op needs all the rows. One
//!    that needs them for its state may still be cut between sequences, which share none. A stage with a reduction
//!    axis has a tile for each part, which writes that part's own rows
//!    and nothing else. The merge reads the cut from the same buffer, so it adds just those parts, in an order that
//!    follows from the row's position alone.
//! 3. `kind/order`: every wait points to an earlier stage, so there is no cycle, and by induction every stage ends. Any
//!    two stages that share a byte, one writing it, are ordered by waits. Every stage follows the cut before, and the last
//!    follows all the others, so cuts do not overlap, although they share scratch. A draft step runs in passes of its own.
//! 4. `kind/replay`: with no race, every order that the waits allow gives the same values as the stages run one by one.
//!    So it is enough to replay that one order, with a symbol for each whole tensor, and to see that each read finds the
//!    symbol that the graph names. A write erases every buffer that it overlaps, which catches scratch that is reused too soon.
//! 5. `model/bindings`: steps 1 to 4 are done once for each kind of layer. They carry over to every layer whose graph has
//!    the kind's hash, if its table binds each constant and state to that layer's own.
//! 6. `model/memory`: the weights, RoPE tables, scratch, pool and sequences' regions lie apart and inside the layout, so
//!    memory spaces that differ never share a byte, as step 1 took for granted. Each paged cache has its own bytes of a
//!    page, so whatever pages a table names, two caches never meet. A ring is long enough that no position is overwritten
//!    while a row can still read it.
//!
//! For tensor parallelism, each rank is certified as above against its own graphs. Those come from a pass, so
//! `ranks/share` follows each beside the whole model's graph, and works out which columns of which tensor every value is.
//! `ranks/group` then sees that the ranks' partial sums cover each sum exactly once, and that all ranks meet their
//! collectives in one order.
//!
//! **What is not shown.** A kernel's arithmetic, and whether a graph is the model that its checkpoint means. Tests compare
//! both with transformers. The checker itself is tested by damaging programs, all of which it must reject.

mod certified;
mod fault;
mod kind;
mod model;
mod ranks;
mod space;

pub use certified::{Certificate, Certified, certify, certify_kinds};
pub use fault::{Fault, Property};
pub use ranks::{Chip, certify_chips};
