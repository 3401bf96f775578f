// What every shader shares: the tables that the host writes, a tile's views of memory, and the loop over tiles.
//
// A workgroup runs one tile at a time, and waits for no other. No sum's order depends on the other rows of a pass, or on the
// number of workgroups. Addresses and strides count 4-byte words, and columns are those of the whole tensor.

// The structs from here to `Row` are written by tables.rs.

// The tiles of one dispatch, from `first` to before `end`, and the size of its stage in this pass.
struct Share {
    first: u32,
    end: u32,
    workgroups: u32,
    rows: u32,
    tile_rows: u32,
    row_tiles: u32,
    parts: u32,
}

// What differs between the layers and the layouts that share a shader.
struct Operand {
    address: u32,
    // From one head of state to the next, from one part of partial results, or from one site's scratch.
    pitch: u32,
    // The rows of a head of state.
    slots: u32,
    // From this state in one page or region to the same in the next.
    piece: u32,
}

struct Row {
    sequence: u32,
    // Where its sequence's page table starts in `pages`.
    page_table: u32,
    token: u32,
    position: u32,
    // The rows of its span that follow it.
    ahead: u32,
    // The rows of its sequence in the pass, and that sequence's committed positions before and after.
    sequence_start: u32,
    sequence_end: u32,
    stored: u32,
    committed: u32,
    // Entry n is the nth row that needs logits.
    wanted: u32,
    // Entry n is the first row of the nth sequence.
    nth_start: u32,
}

var<immediate> share: Share;
// The first two are the sites' scratch and the stage's routing.
@group(0) @binding(0) var<uniform> operands: array<Operand, OPERANDS>;
@group(0) @binding(1) var<storage, read> rows: array<Row>;
@group(0) @binding(2) var<storage, read> pages: array<u32>;

var<workgroup> workspace: array<f32, WORKSPACE>;
var<private> thread: u32;

struct Tile {
    site: u32,
    // Its row tile is `count` rows, or slots of a routing, from `first`.
    first: u32,
    count: u32,
    column_tile: u32,
    part: u32,
    expert: u32,
}

var<private> tile: Tile;

fn div_ceil(a: u32, b: u32) -> u32 { return (a + b - 1) / b; }
fn scratch_float(address: u32) -> f32 { return bitcast<f32>(scratch_word(address)); }
fn state_float(address: u32) -> f32 { return bitcast<f32>(state_word(address)); }
fn weights_float(address: u32) -> f32 { return bitcast<f32>(weights_word(address)); }

// Orders all that the workgroup has written before all that it reads next.
fn barrier() {
    storageBarrier();
    workgroupBarrier();
}

// Where the five tables of a routing start; see `OperandFormat::Routing`.
struct Routing {
    starts: u32,
    chosen: u32,
    slot_rows: u32,
    slots: u32,
    weights: u32,
}

fn routing_at(address: u32, experts: u32, top: u32) -> Routing {
    let slot_rows = address + 2 * (experts + 1);
    let choices = share.rows * top;
    return Routing(address, address + experts + 1, slot_rows, slot_rows + choices, slot_rows + 2 * choices);
}

fn routing_of_stage() -> Routing { return routing_at(operands[1].address, EXPERTS, TOP); }

// Which rows of an operand a tile touches, and where they are.
const OF_TILE = 0u;
const OF_SITE = 1u;
const OF_WANTED = 2u;
const OF_ROUTED = 3u;
const OF_ALL = 4u;
const OF_CONSTANT = 5u;

// Column tile c has `len` columns from c / sharers * step, up to `end`.
struct Span {
    sharers: u32,
    step: u32,
    len: u32,
    end: u32,
}

// An activation or a constant, of which the tile has `width` columns from `begin`.
struct View {
    // Where column 0 of row 0 is, or would be.
    start: u32,
    stride: u32,
    part_stride: u32,
    rows_of: u32,
    begin: u32,
    width: u32,
}

// `block_words` is the size of 32 columns.
fn view(operand: u32, rows_of: u32, stride: u32, block_words: u32, span: Span) -> View {
    let begin = tile.column_tile / span.sharers * span.step;
    var start = operands[operand].address;
    if rows_of == OF_SITE {
        // A site's scratch holds only the tile's columns.
        start += tile.site - begin * block_words / 32;
    }
    return View(start, stride, operands[operand].pitch, rows_of, begin, min(span.end - begin, span.len));
}

// The address of the tile's row `i`.
fn row_address(x: View, i: u32) -> u32 {
    var row = i;
    if x.rows_of == OF_TILE {
        row = tile.first + i;
    } else if x.rows_of == OF_WANTED {
        row = rows[tile.first + i].wanted;
    } else if x.rows_of == OF_ROUTED {
        row = scratch_word(routing_of_stage().slot_rows + tile.first + i);
    }
    return x.start + row * x.stride;
}

// Every row reads the same row of a constant.
fn at(x: View, i: u32, col: u32) -> f32 {
    if x.rows_of == OF_CONSTANT {
        return weights_float(x.start + col);
    }
    return scratch_float(row_address(x, i) + col);
}

fn put(x: View, i: u32, col: u32, value: f32) { put_scratch(row_address(x, i) + col, bitcast<u32>(value)); }

// A KV cache, a ring or a recurrent state. `stride` and `entry` are the sizes of a row, and of an entry of its log.
struct State {
    place: Operand,
    stride: u32,
    entry: u32,
    is_paged: bool,
}

// One head of the state in a sequence's region.
fn head_of(state: State, row: Row, head: u32) -> u32 {
    return state.place.address + row.sequence * state.place.piece + head * state.place.pitch;
}

// Where one head of a cache or a ring has `position`. So many positions as `group` share a slot.
fn slot_of(state: State, row: Row, head: u32, position: u32, group: u32) -> u32 {
    if !state.is_paged {
        return head_of(state, row, head) + position % state.place.slots * state.stride;
    }
    let page = state.place.address + pages[row.page_table + position / PAGE_TOKENS] * state.place.piece;
    return page + head * state.place.pitch + position % PAGE_TOKENS / group * state.stride;
}

// Makes `tile` the one of this number. Those that run at the same time read the same weights.
fn find_tile(number: u32) {
    let row_tile = number % share.row_tiles;
    tile.part = number / share.row_tiles % share.parts;
    tile.column_tile = number / share.row_tiles / share.parts;
    if EXPERTS > 0 {
        let routing = routing_of_stage();
        tile.count = 0;
        if row_tile < scratch_word(routing.chosen) {
            tile.expert = scratch_word(routing.chosen + 1 + row_tile);
            tile.first = scratch_word(routing.starts + tile.expert);
            tile.count = scratch_word(routing.starts + tile.expert + 1) - tile.first;
        }
    } else if IS_BY_SEQUENCE {
        tile.first = rows[row_tile].nth_start;
        tile.count = rows[tile.first].sequence_end - tile.first;
    } else {
        tile.first = row_tile * share.tile_rows;
        tile.count = min(share.tile_rows, share.rows - tile.first);
    }
}

// `run_steps` is written for each stage.
fn run_tiles(workgroup: u32) {
    tile.site = operands[0].address + workgroup * operands[0].pitch;
    for (var number = share.first + workgroup; number < share.end; number += share.workgroups) {
        find_tile(number);
        if tile.count > 0 {
            run_steps();
        }
    }
}
