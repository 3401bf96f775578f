//! NCCL's functions, for one communicator whose ranks are threads.

use std::cell::RefCell;
use std::sync::{Arc, Barrier, Mutex, OnceLock};

use laminar_cuda::{Command, Gpu, Transfer};
use laminar_ir::EngineError;
use laminar_runtime::{Collective, Link};

use crate::driver::{export, give};
use crate::stream::{Stream, Work, current_gpu, status};

const ID: [u8; 128] = [7; 128];
const REMOTE_ERROR: i32 = 6;

#[repr(C)]
pub struct Id([u8; 128]);

/// One rank's end of the links between the GPUs.
struct Member(usize, usize);

impl Collective for Member {
    fn place(&self) -> (usize, usize) {
        (self.0, self.1)
    }

    fn all_gather(&self, all: &mut [u8]) -> Result<(), EngineError> {
        static BARRIER: OnceLock<Barrier> = OnceLock::new();
        static GATHERED: Mutex<Vec<u8>> = Mutex::new(Vec::new());
        let &Self(rank, ranks) = self;
        let barrier = BARRIER.get_or_init(|| Barrier::new(ranks));
        let own = rank * all.len() / ranks..(rank + 1) * all.len() / ranks;
        let mut gathered = GATHERED.lock().unwrap();
        gathered.resize(all.len(), 0);
        gathered[own.clone()].copy_from_slice(&all[own]);
        drop(gathered);
        barrier.wait();
        all.copy_from_slice(&GATHERED.lock().unwrap());
        barrier.wait();
        Ok(())
    }
}

pub struct Communicator {
    rank: u64,
    ranks: u64,
    /// The stream of its last transfer.
    stream: *mut Stream,
}

impl Communicator {
    fn start(&mut self, transfer: Transfer, stream: &mut Stream) -> i32 {
        self.stream = stream;
        stream.is_joined = true;
        stream.push(Work::Command(Command::Transfer(transfer)))
    }
}

/// One send or receive of a group.
struct Message {
    is_send: bool,
    address: u64,
    bytes: usize,
    peer: u64,
    communicator: *mut Communicator,
    stream: *mut Stream,
}

thread_local! {
    static GROUP: RefCell<Option<Vec<Message>>> = const { RefCell::new(None) };
}

fn add_to_group(message: Message) -> i32 {
    GROUP.with_borrow_mut(|group| group.as_mut().expect("sends and receives that meet need a group").push(message));
    0
}

/// The first address of a group's sends, or of its receives, which must be one part for each rank, in order.
fn first_part(group: &[Message], is_send: bool, ranks: u64) -> u64 {
    let messages = Vec::from_iter(group.iter().filter(|message| message.is_send == is_send));
    let &Message { address, bytes, .. } = messages[0];
    let expected = (0..ranks).map(|peer| (peer, address + peer * bytes as u64, bytes));
    assert!(messages.iter().map(|message| (message.peer, message.address, message.bytes)).eq(expected));
    address
}

export! {
    fn ncclGetUniqueId(id: &mut Id) { give(id, Id(ID)) }
    fn ncclCommInitRank(communicator: &mut *mut Communicator, ranks: u32, id: Id, rank: u32) {
        assert_eq!(id.0, ID);
        let made = Communicator { rank: rank.into(), ranks: ranks.into(), stream: std::ptr::null_mut() };
        *communicator = Box::into_raw(Box::new(made));
        status(current_gpu().join(&(Arc::new(Member(rank as usize, ranks as usize)) as Link)))
    }
    fn ncclAllGather(own: u64, parts: u64, bytes: usize, _: i32, communicator: &mut Communicator, stream: &mut Stream) {
        assert_eq!(own, parts + communicator.rank * bytes as u64, "it gathers in place");
        communicator.start(Transfer::AllGather { parts, bytes }, stream)
    }
    fn ncclGroupStart() { status(Ok(GROUP.replace(Some(Vec::new())))) }
    fn ncclSend(address: u64, bytes: usize, _: i32, peer: u32, communicator: *mut Communicator, stream: *mut Stream) {
        add_to_group(Message { is_send: true, address, bytes, peer: peer.into(), communicator, stream })
    }
    fn ncclRecv(address: u64, bytes: usize, _: i32, peer: u32, communicator: *mut Communicator, stream: *mut Stream) {
        add_to_group(Message { is_send: false, address, bytes, peer: peer.into(), communicator, stream })
    }
    fn ncclGroupEnd() {
        let group = GROUP.take().unwrap();
        let Message { bytes, communicator, stream, .. } = group[0];
        let [from, to] = [true, false].map(|is_send| first_part(&group, is_send, (*communicator).ranks));
        (*communicator).start(Transfer::AllToAll { from, to, bytes }, &mut *stream)
    }
    fn ncclCommGetAsyncError(communicator: &Communicator, error: &mut i32) {
        give(error, if communicator.stream.as_ref().is_some_and(|stream| stream.is_stuck) { REMOTE_ERROR } else { 0 })
    }
    fn ncclCommAbort(communicator: Box<Communicator>) { status(Ok(communicator.stream.as_mut().map(Stream::abort))) }
}
